package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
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

// notes are the keys that JSON output has beside the library's.
type notes struct {
	Commands   []string `json:"commands,omitempty"`
	NotChecked []string `json:"notChecked,omitempty"`
	Ignored    []string `json:"ignored,omitempty"`
}

func (v *view) notes() notes {
	n := notes{NotChecked: v.notChecked, Ignored: v.ignored}
	for _, it := range v.next {
		if it.command {
			n.Commands = append(n.Commands, it.text)
		}
	}
	return n
}

// headline is the part of a verdict that every command's JSON has.
type headline struct {
	versioned
	Verdict plan.Verdict `json:"verdict"`
	Reason  plan.Reason  `json:"reason"`
	Message string       `json:"message"`
	Remedy  string       `json:"remedy"`
}

func headlineOf(r plan.Report) headline {
	return headline{versioned{plan.FormatVersion}, r.Verdict, r.Reason, r.Message, r.Remedy}
}

// conclude makes a plan the command's result, without showing it.
func (a *app) conclude(v *view) {
	p := v.Plan
	p.Record = plan.Record{} // It is the library's own, and in a dry run was never stored.
	a.verdict, a.result = p.Verdict, fields{p, v.notes()}
}

// finish concludes, and shows the screen unless JSON takes its place.
func (a *app) finish(v *view) {
	a.conclude(v)
	if a.format.value != "json" {
		a.screen.view(v)
	}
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
			o.section(plain, "now", v.arithmetic(v.Before, nil))
			if v.After != v.Before {
				o.section(plain, "after", v.arithmetic(v.After, v.leaving()))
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
		{plain, "IGNORED", sentences(joined([]string{few(ignored, 6)}, "")...)},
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

// rows puts members beside their Nodes, and then the servers that have no member.
func (v *view) rows() [][]item {
	var rows [][]item
	add := func(target bool, cells ...item) {
		if target {
			cells = append(cells, item{text: "<- target", style: bold})
		}
		rows = append(rows, cells)
	}
	header, etcdAlone := sentences("ID", "NODE", "ROLE", "HEALTH", "MATCHED BY"), !v.state.HostsKnown && len(v.state.Hosts) == 0
	if etcdAlone {
		header = sentences("ID", "MEMBER", "ROLE", "HEALTH", "PEER URL")
	}
	shown := map[string]bool{}
	for _, m := range v.state.Etcd.Members {
		match := v.match(m.ID)
		shown[match.Host] = true
		role := cmp.Or(string(m.Role), "unknown")
		if m.ID == v.state.Etcd.Leader {
			role = "leader"
		}
		name, by := nodeCell(hostNamed(v.state, match.Host)), matchedBy(m, match)
		if etcdAlone {
			name, by = item{text: cmp.Or(m.Name, "-")}, strings.Join(m.PeerURLs, ",")
		}
		add(v.isTarget(match.Host, m.ID), item{text: m.ID.String()}, name, item{text: role}, v.healthCell(m), item{text: by})
	}
	// By Node, with the members that have none last.
	slices.SortStableFunc(rows, func(a, b []item) int {
		if a[1].text == "-" || b[1].text == "-" {
			return cmp.Compare(b[1].text, a[1].text)
		}
		return cmp.Compare(a[1].text, b[1].text)
	})
	for i := range v.state.Hosts {
		h := &v.state.Hosts[i]
		target := v.isTarget(h.Name, 0)
		if shown[h.Name] || !h.Etcd && !h.APIServer && !target {
			continue
		}
		why := "no member"
		switch {
		case !h.Etcd:
			why = "runs no etcd"
		case len(v.state.Etcd.Members) == 0:
			why = "no member list"
		}
		add(target, item{text: "-"}, nodeCell(h), item{text: "-"}, item{text: "-"}, item{text: why})
	}
	return slices.Insert(rows, 0, header)
}

func nodeCell(h *plan.Host) item {
	if h == nil {
		return item{text: "-"}
	}
	name, remarks := cmp.Or(h.NodeName, h.Name), []string(nil)
	remark := func(holds bool, text string) {
		if holds {
			remarks = append(remarks, text)
		}
	}
	remark(h.Node == nil && h.NodeName == "", "Machine")
	remark(h.Life == plan.Held || h.Life == plan.Vanishing, "being deleted")
	remark(h.Life == plan.Stopped, "stopped")
	if n := h.Node; n != nil {
		remark(n.Kubelet == plan.Unhealthy || n.Kubelet == plan.Unreachable, "NotReady")
		remark(n.Cordoned, "cordoned")
		remark(!n.Deleted.IsZero(), "deleted")
	}
	if len(remarks) > 0 {
		name += " (" + strings.Join(remarks, ", ") + ")"
	}
	return item{text: name}
}

func (v *view) healthCell(m plan.Member) item {
	cell := item{text: string(m.Health), style: red}
	switch {
	case m.Health == plan.Healthy:
		cell = item{text: "ok", style: green}
	case m.Health == plan.Unknown:
		cell = item{text: "unknown", style: yellow}
	case m.Name == "":
		cell.text = "unstarted"
	}
	for _, alarm := range v.state.Etcd.Alarms {
		if alarm.Member == m.ID {
			cell = item{text: strings.TrimPrefix(cell.text+", "+string(alarm.Kind), "ok, "), style: red}
		}
	}
	return cell
}

func matchedBy(m plan.Member, match plan.Match) string {
	if match.Host != "" {
		var clues []string
		for _, clue := range match.By {
			clues = append(clues, string(clue))
		}
		return strings.Join(clues, " + ")
	}
	if len(match.Disputed) > 0 {
		return "unclear: " + few(match.Disputed, 3)
	}
	known := joined([]string{m.Name}, "")
	if len(m.PeerURLs) > 0 {
		known = append(known, "peer "+address.Host(m.PeerURLs[0]))
	}
	return fmt.Sprintf("no Node (%s)", strings.Join(known, ", "))
}

// arithmetic says what a quorum amounts to. It is called lost only if the voters whose
// health is unknown could not make up the difference.
func (v *view) arithmetic(q plan.Quorum, without []plan.MemberID) item {
	possible := q
	for _, m := range v.state.Etcd.Members {
		if m.Role != plan.Learner && m.Health == plan.Unknown && !slices.Contains(without, m.ID) {
			possible.Healthy++
		}
	}
	say := func(s style, text string) item { return item{text: q.String() + "   " + text, style: s} }
	switch {
	case q.Holds() && q.Spare() > 0:
		return say(plain, count(q.Spare(), "failure")+" to spare")
	case q.Holds():
		return say(plain, "no failure to spare")
	case possible.Holds(), without == nil && v.Reason != plan.QuorumLost:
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
	if v.state == nil || v.Before.Spare() > 0 {
		return nil
	}
	var needed []string
	for _, m := range v.state.Etcd.Members {
		if m.Role == plan.Voter && (m.Health == plan.Healthy || m.Health == plan.Unhealthy) {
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
