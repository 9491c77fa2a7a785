package cli

import (
	"fmt"
	"math/bits"
	"strings"
	"time"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/plan"
)

// progress writes a line whenever what is being done, or waited for, changes.
type progress struct {
	log   *output
	start time.Time
	// last holds the gist of the latest line from each source.
	last map[string]string
}

func (a *app) newProgress() *progress {
	return &progress{log: a.log, start: time.Now(), last: map[string]string{}}
}

func (p *progress) say(source, gist, text string) {
	if last, spoken := p.last[source]; !spoken || last != gist {
		p.last[source] = gist
		p.log.section(plain, fmt.Sprintf("%6.1fs", time.Since(p.start).Seconds()), item{text: text})
	}
}

func (p *progress) plan(current plan.Plan) {
	step, ready := current.Next()
	switch {
	case ready && current.Reason == plan.MemberReturned:
		p.say("step", step.String(), current.Message+": "+step.String())
	case ready:
		// A step that is tried again after each refusal is shown once.
		p.say("step", step.String(), step.String())
	case current.Reason == plan.Resumed:
		p.say("step", current.Message, current.Message)
	case current.Verdict == plan.Wait && current.Reason != plan.Draining:
		p.say("wait", gist(current), "waiting: "+current.Message)
	}
}

// gist leaves out a wait's words, which may count seconds. A host that is coming back passes through stages, which only they show.
func gist(p plan.Plan) string {
	if stage, _, _ := strings.Cut(p.Message, " ("); p.Reason == plan.NotBack {
		return stage
	}
	return fmt.Sprint(p.Reason, p.Object, p.Member)
}

// drain shows the counts each time the pods that remain have halved, and the last few by name.
func (p *progress) drain(report drain.Report) {
	if len(report.Blockers) == 0 {
		p.say("drain", "", podCounts(report))
		return
	}
	first := report.Blockers[0]
	gist := fmt.Sprint(first.Reason, bits.Len(uint(len(report.Blockers))))
	if len(report.Blockers) <= 3 {
		gist += first.Object
	}
	p.say("drain", gist, podCounts(report)+"; waiting for "+first.String())
}
