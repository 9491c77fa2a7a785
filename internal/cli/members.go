package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/internal/words"
	"github.com/offramp/offramp/plan"
)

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
		name, by := v.nodeCell(hostNamed(v.state, match.Host)), matchedBy(m, match)
		switch {
		case m.IsPlaceholder():
			by = "offramp's placeholder"
		case etcdAlone:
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
		add(target, item{text: "-"}, v.nodeCell(h), item{text: "-"}, item{text: "-"}, item{text: why})
	}
	return slices.Insert(rows, 0, header)
}

func (v *view) nodeCell(h *plan.Host) item {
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
	remark(v.state.Record.Suspended(h.Name), "suspended")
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
	case m.IsPlaceholder():
		cell = item{text: "-"}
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
		return "unclear: " + words.Few(match.Disputed, 3)
	}
	known := joined([]string{m.Name}, "")
	if len(m.PeerURLs) > 0 {
		known = append(known, "peer "+address.Host(m.PeerURLs[0]))
	}
	return fmt.Sprintf("no Node (%s)", strings.Join(known, ", "))
}
