package saved

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// roleLabel is what kubectl strips from a label to make an entry of the ROLES column.
const roleLabel = "node-role.kubernetes.io/"

var (
	nodeColumns = []string{"NAME", "STATUS", "ROLES", "AGE", "VERSION"}
	nodeRow     = regexp.MustCompile(`^[a-z0-9][-a-z0-9.]*\s+(Ready|NotReady|Unknown)\b`)
	nodeStump   = regexp.MustCompile(`^[a-z0-9][-a-z0-9.]*(\s+[RNU][a-zA-Z]*)?$`)
)

// nodeTable reads `kubectl get nodes`, with or without `-o wide`. Cells hold no
// spaces up to the last column that matters.
func (s *scanner) nodeTable(line []byte) error {
	if !bytes.HasPrefix(line, []byte("NAME")) {
		return nil
	}
	header := strings.Fields(string(line))
	if len(header) < len(nodeColumns) || !slices.Equal(header[:len(nodeColumns)], nodeColumns) {
		return nil
	}
	wide := len(header) > 6 && header[5] == "INTERNAL-IP" && header[6] == "EXTERNAL-IP"
	width := len(nodeColumns)
	if wide {
		width += 5 // The two addresses, the image, the kernel and the runtime.
	}
	s.recognised = true
	rows := 0
	for s.skipLine(); s.skipBlank() && nodeRow.Match(s.peek()); s.skipLine() {
		cells := strings.Fields(string(s.peek()))
		// A Node whose kubelet never reported has no version.
		endsAtAge := len(cells) == 4 && !s.unfinished()
		skipsVersion := len(cells) > 4 && !strings.HasPrefix(cells[4], "v")
		if endsAtAge || skipsVersion {
			cells = slices.Insert(cells, 4, "")
		}
		if len(cells) < width {
			return s.truncated(s.pos, "the table of Nodes")
		}
		node := nodeFrom(cells, wide)
		s.into.objects = append(s.into.objects, &object{
			kind: kindNode, name: node.Name, labels: node.Labels, source: s, raw: s.peek(), row: node,
		})
		rows++
	}
	if rows == 0 || s.unfinished() && nodeStump.Match(s.peek()) {
		return s.truncated(s.pos, "the table of Nodes")
	}
	return nil
}

func nodeFrom(cells []string, wide bool) *corev1.Node {
	node := &corev1.Node{}
	node.Name = cells[0]
	state := strings.Split(cells[1], ",")
	switch state[0] {
	case "Ready":
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	case "NotReady": // It stands for Unknown too, which would claim more.
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse}}
	}
	node.Spec.Unschedulable = slices.Contains(state, "SchedulingDisabled")
	if cells[2] != "<none>" {
		node.Labels = map[string]string{}
		for role := range strings.SplitSeq(cells[2], ",") {
			node.Labels[roleLabel+role] = "true"
		}
	}
	if node.Status.NodeInfo.KubeletVersion = cells[4]; wide {
		node.Status.NodeInfo.OSImage = cells[7] // Its first word.
	}
	for i, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		if wide && cells[5+i] != "<none>" {
			node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: kind, Address: cells[5+i]})
		}
	}
	return node
}
