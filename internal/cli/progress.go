package cli

import (
	"fmt"
	"regexp"
	"time"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/plan"
)

// progress writes a line whenever what is being done, or waited for, changes.
type progress struct {
	log   *output
	start time.Time
	// last holds the latest line from each source.
	last map[string]string
	// drained is when the drain's counts were last shown.
	drained time.Time
}

func (a *app) newProgress() *progress {
	return &progress{log: a.log, start: time.Now(), last: map[string]string{}}
}

// A wait that only counts its seconds has not changed.
var elapsed = regexp.MustCompile(`\b(\d+[hm])*\d+s$`)

func (p *progress) say(source, text string) {
	if gist := elapsed.ReplaceAllString(text, ""); p.last[source] != gist {
		p.last[source] = gist
		p.log.section(plain, fmt.Sprintf("%6.1fs", time.Since(p.start).Seconds()), item{text: text})
	}
}

func (p *progress) plan(current plan.Plan) {
	step, ready := current.Next()
	switch {
	case current.Reason == plan.MemberReturned:
		p.say("plan", current.Message+": "+step.String())
	case ready:
		// A step that is tried again after each refusal is shown once.
		p.say("step", step.String())
	case current.Verdict == plan.Wait && current.Reason != plan.Draining:
		p.say("plan", "waiting: "+current.Message)
	}
}

func (p *progress) drain(report drain.Report) {
	waitingFor := ""
	if len(report.Blockers) > 0 {
		first := report.Blockers[0]
		if first.Reason != drain.ReasonEvictionPending && first.Reason != drain.ReasonPodTerminating || time.Since(p.drained) >= time.Second {
			waitingFor = "; waiting for " + first.String()
		} else {
			return
		}
	}
	p.drained = time.Now()
	p.say("drain", podCounts(report)+waitingFor)
}
