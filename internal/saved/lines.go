package saved

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/alarms"
	"github.com/offramp/offramp/plan"
)

// etcdctl's default form has no frame, so a cut shows only in a line that starts
// as one of its lines does and then stops.
var (
	// This is loose, so that a mangled row is refused and not passed over.
	memberStart = regexp.MustCompile(`(?i)^[0-9a-f]{1,16}\s*,\s*((un)?started\b|.*://)`)
	memberStump = regexp.MustCompile(`^[0-9a-f]{1,16}(,\s*[a-z]*)?$`)
	// URLs within a field are joined by a bare comma.
	fieldSeparator = regexp.MustCompile(`\s*,(\s+|$)`)

	statusStart = regexp.MustCompile(`^[^\s,]+,\s+[0-9a-fA-F]{1,16},\s+\d+\.\d`)
	// The sizes between the version and "is leader" differ by release.
	statusLine    = regexp.MustCompile(`^([^\s,]+),\s+([0-9a-fA-F]+),\s+(.*?),\s+(true|false),\s+(true|false)(?:,\s+\d+){3},(.*)$`)
	statusFailure = regexp.MustCompile(`^Failed to get the status of endpoint (\S+) \((.*)\)$`)
	healthStart   = regexp.MustCompile(`^\S+:\d+/? is (un)?healthy`)
	healthLine    = regexp.MustCompile(`^(\S+) is (?:healthy: successfully committed proposal: took = .*s|unhealthy: (?:failed to commit proposal: )?(.+))$`)
	endpointStump = regexp.MustCompile(`^(h|ht|htt|https?(:\S*)?|\d[\d.]*(:\d*)?)(,.*| i[a-z ]*)?$`)

	alarmLine = regexp.MustCompile(`^(memberID:\s*\d+\s+)?alarm:\s*(NOSPACE|CORRUPT)$`)
)

// memberLines reads `member list` in its default form.
func (s *scanner) memberLines(line []byte) error {
	if !memberStart.Match(line) {
		return nil
	}
	list, width := memberList{file: s.file}, 0
	for s.skipBlank() && memberStart.Match(s.peek()) {
		cells := fieldSeparator.Split(string(s.peek()), -1)
		if width == 0 {
			width = len(cells)
		}
		m, ok := memberFrom(func(column string) (string, bool) {
			if i := slices.Index(memberColumns, column); i < len(cells) {
				return cells[i], true
			}
			return "", false
		})
		if !ok || len(cells) != width || width > len(memberColumns) || width < len(memberColumns) && s.unfinished() {
			return s.truncated(s.pos, "the member list")
		}
		if len(list.members) == plan.MaxMembers {
			return s.errorAt(s.pos, "%v", errTooManyMembers)
		}
		if slices.ContainsFunc(list.members, func(seen plan.Member) bool { return seen.ID == m.ID }) {
			break // A second list follows the first.
		}
		list.members = append(list.members, m)
		s.skipLine()
	}
	if s.unfinished() && memberStump.Match(s.peek()) {
		return s.truncated(s.pos, "the member list")
	}
	s.into.etcd.lists = append(s.into.etcd.lists, list)
	s.recognised = true
	return nil
}

// endpointLine reads one line of `endpoint status` or `endpoint health`, from
// stdout or stderr.
func (s *scanner) endpointLine(line []byte) error {
	facts := &s.into.etcd
	switch {
	case string(line) == "Error: unhealthy cluster":
	case bytes.HasPrefix(line, []byte("Failed to get the status of endpoint")):
		m := statusFailure.FindStringSubmatch(string(line))
		if m == nil {
			return s.truncated(s.pos, "the endpoint status")
		}
		facts.silences = append(facts.silences, check{endpoint: m[1], failure: m[2]})
	case bytes.Contains(line, []byte("healthy")) && healthStart.Match(line):
		m := healthLine.FindStringSubmatch(string(line))
		if m == nil {
			return s.truncated(s.pos, "the endpoint health")
		}
		facts.checks = append(facts.checks, check{endpoint: m[1], failure: m[2]})
	case statusStart.Match(line):
		m := statusLine.FindStringSubmatch(string(line))
		// From 3.6 on a quota precedes "is leader", and "downgrade enabled" ends the line.
		if m == nil || strings.Contains(m[3], "%,") && !strings.HasSuffix(m[6], "true") && !strings.HasSuffix(m[6], "false") {
			return s.truncated(s.pos, "the endpoint status")
		}
		cells := map[string]string{"ENDPOINT": m[1], "ID": m[2], "IS LEADER": m[4], "IS LEARNER": m[5], "ERRORS": m[6]}
		st, ok := statusFrom(cellsOf(cells))
		if !ok {
			return s.truncated(s.pos, "the endpoint status")
		}
		facts.statuses = append(facts.statuses, st)
	default:
		return nil
	}
	s.recognised = true
	s.skipLine()
	if next := s.peek(); s.unfinished() && endpointStump.Match(next) && !statusStart.Match(next) && !healthStart.Match(next) {
		return s.truncated(s.pos, "the list of endpoints")
	}
	return nil
}

// alarmLine reads one line of `alarm list`, which has no table form.
func (s *scanner) alarmLine(line []byte) error {
	if !alarmLine.Match(line) {
		if bytes.HasPrefix(line, []byte("memberID:")) {
			return s.truncated(s.pos, "the alarm list")
		}
		return nil
	}
	s.into.etcd.alarms = append(s.into.etcd.alarms, alarms.Parse(string(line))...)
	s.into.etcd.alarmsListed = true
	s.recognised = true
	s.skipLine()
	return nil
}
