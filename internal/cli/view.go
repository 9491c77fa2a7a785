package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/words"
	"github.com/offramp/offramp/plan"
)

// view is one screen: a verdict, and the cluster that it was reached on.
type view struct {
	// Plan holds the verdict, even of status, which has no steps.
	plan.Plan
	// state is nil when the verdict is all that there is to show.
	state   *plan.State
	matches []plan.Match
	// caption follows the cluster's ID and distro.
	caption []string
	// next holds what a person should do, apart from the verdict's remedy.
	next       []item
	notChecked []string
	ignored    []string
}

var verdictStyles = map[plan.Verdict]style{plan.Proceed: green, plan.Done: green, plan.Wait: yellow, plan.Blocked: red}

func (o *output) headline(verdict plan.Verdict, reason plan.Reason, message string) {
	o.section(verdictStyles[verdict], strings.ToUpper(string(verdict)), item{text: fmt.Sprintf("%s  [%s]", message, reason), style: bold})
}

func (o *output) view(v *view) {
	o.headline(v.Verdict, v.Reason, v.Message)
	if v.state != nil {
		var parts []string
		if id := v.state.Etcd.ClusterID; id != 0 {
			parts = append(parts, "cluster "+id.String())
		}
		o.line(strings.Join(slices.DeleteFunc(slices.Concat(parts, []string{v.state.Distro}, v.caption), func(s string) bool { return s == "" }), "   "))
		if rows := v.rows(); len(rows) > 1 {
			o.line("")
			o.table(rows)
		}
		if v.Before.Voters > 0 {
			o.line("")
			o.section(plain, "now", arithmetic(v.Before, v.Reason == plan.QuorumLost))
			if v.After != v.Before {
				o.section(plain, "after", arithmetic(v.After, v.After.Lost()))
			}
		}
	}
	var ignored []string
	for _, path := range v.ignored {
		ignored = append(ignored, filepath.Base(path))
	}
	sections := []struct {
		style style
		label string
		items []item
	}{
		{bold, "STEPS", v.steps()},
		{yellow, "NOTE", v.findings()},
		{red, "DO NOT", v.warnings()},
		{bold, "NEXT", slices.Concat(sentences(joined([]string{v.Remedy}, "")...), v.next)},
		{bold, "NOT CHECKED", sentences(joined(v.notChecked, "; ")...)},
		{plain, "IGNORED", sentences(joined([]string{words.Few(ignored, 6)}, "")...)},
	}
	gap := v.state != nil
	for _, s := range sections {
		if len(s.items) > 0 {
			if gap {
				o.line("")
			}
			gap = false
			o.section(s.style, s.label, s.items...)
		}
	}
}

// joined returns the texts as one, or nothing if that would be empty.
func joined(texts []string, separator string) []string {
	if text := strings.Join(texts, separator); text != "" {
		return []string{text}
	}
	return nil
}

// leaving returns the members that the plan takes out.
func (v *view) leaving() []plan.MemberID {
	ids := []plan.MemberID{v.Member}
	for _, match := range v.matches {
		if slices.ContainsFunc(v.Victims, func(r plan.Request) bool { return r.Member == match.Member || r.Host != "" && r.Host == match.Host }) {
			ids = append(ids, match.Member)
		}
	}
	return ids
}

func (v *view) isTarget(host string, member plan.MemberID) bool {
	if member != 0 {
		return slices.Contains(v.leaving(), member)
	}
	return host == v.Host || slices.ContainsFunc(v.Victims, func(r plan.Request) bool { return r.Host == host })
}

func (v *view) match(id plan.MemberID) plan.Match {
	if i := slices.IndexFunc(v.matches, func(m plan.Match) bool { return m.Member == id }); i >= 0 {
		return v.matches[i]
	}
	return plan.Match{}
}

func hostNamed(state *plan.State, name string) *plan.Host {
	if i := slices.IndexFunc(state.Hosts, func(h plan.Host) bool { return h.Name == name }); i >= 0 {
		return &state.Hosts[i]
	}
	return nil
}

// arithmetic says what a quorum amounts to.
func arithmetic(q plan.Quorum, lost bool) item {
	say := func(s style, text string) item { return item{text: q.String() + "   " + text, style: s} }
	switch {
	case q.Holds() && q.Spare() > 0:
		return say(plain, words.Count(q.Spare(), "failure")+" to spare")
	case q.Holds():
		return say(plain, "no failure to spare")
	case !lost:
		return say(yellow, "quorum is not proven")
	}
	return say(red, "QUORUM LOST")
}

func (v *view) steps() []item {
	var items []item
	for i, step := range v.Steps {
		it := item{text: fmt.Sprintf("%d. %s", i+1, step)}
		if step.Irreversible() {
			it = item{text: it.text + "  <- IRREVERSIBLE", style: bold}
		}
		items = append(items, it)
	}
	return items
}

// mostFindings keeps a screen to one screen.
const mostFindings = 6

func (v *view) findings() []item {
	var texts []string
	if v.state != nil && !strings.Contains(v.Message, v.state.Etcd.Problem) && !v.state.ExternalDatastore {
		texts = append(texts, v.state.Etcd.Problem)
	}
	// A drain may have the same thing to say of a hundred pods.
	alike, said := map[string]int{}, map[string]bool{}
	for _, f := range v.Findings {
		if f.Reason == plan.Draining {
			alike[f.Remedy]++
		}
	}
	for _, f := range v.Findings {
		if strings.Contains(v.Message, f.Message) {
			continue
		}
		if n := alike[f.Remedy]; f.Reason == plan.Draining && n > 2 {
			if said[f.Remedy] || f.Remedy == v.Remedy {
				continue
			}
			said[f.Remedy] = true
			f.Message += fmt.Sprintf(", and %d more like it", n-1)
		}
		texts = append(texts, strings.TrimSuffix(fmt.Sprintf("%s [%s]: %s", f.Message, f.Reason, f.Remedy), ": "))
	}
	return sentences(oneScreen(texts)...)
}

func oneScreen(texts []string) []string {
	if len(texts) > mostFindings+1 {
		return append(texts[:mostFindings], fmt.Sprintf("and %d more, which `-o json` lists", len(texts)-mostFindings))
	}
	return texts
}

// warnings name the hosts on which what is left of the cluster rests.
func (v *view) warnings() []item {
	if v.state == nil {
		return nil
	}
	var needed []string
	for _, m := range v.state.Etcd.Members {
		if v.match(m.ID).Vital {
			name := cmp.Or(m.Name, m.ID.String())
			if h := hostNamed(v.state, v.match(m.ID).Host); h != nil {
				name = cmp.Or(h.NodeName, h.Name)
			}
			needed = append(needed, name)
		}
	}
	if len(needed) == 0 {
		return nil
	}
	slices.Sort(needed)
	text := "stop or restart " + strings.Join(needed, " or ")
	if v.Verdict == plan.Proceed && slices.ContainsFunc(v.Steps, plan.Step.Irreversible) {
		text += " before the removal is verified"
	}
	return sentences(text)
}
