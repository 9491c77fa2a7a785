package saved

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/offramp/offramp/plan"
)

var memberColumns = []string{"ID", "STATUS", "NAME", "PEER ADDRS", "CLIENT ADDRS", "IS LEARNER"}

// row returns the cell in a column, and whether there is such a column.
type row func(column string) (string, bool)

func cellsOf(cells map[string]string) row {
	return func(column string) (string, bool) {
		cell, ok := cells[column]
		return cell, ok
	}
}

func (r row) text(column string) string {
	cell, _ := r(column)
	return cell
}

// role is unknown where the column is missing, as with an etcdctl older than its server.
func (r row) role() (plan.Role, bool) {
	cell, present := r("IS LEARNER")
	if !present {
		return "", true
	}
	learner, ok := parseBool(cell)
	return roleOf(learner), ok
}

func roleOf(learner bool) plan.Role {
	if learner {
		return plan.Learner
	}
	return plan.Voter
}

// parseBool refuses the "f" and "t" that strconv would take, since they are cut words.
func parseBool(cell string) (value, ok bool) {
	value, err := strconv.ParseBool(cell)
	return value, err == nil && len(cell) > 1
}

func splitURLs(cell string) []string {
	return strings.FieldsFunc(cell, func(r rune) bool { return r == ',' || r == ' ' })
}

func memberFrom(r row) (plan.Member, bool) {
	id, err := plan.ParseMemberID(r.text("ID"))
	role, ok := r.role()
	clients, complete := r("CLIENT ADDRS")
	m := plan.Member{ID: id, Name: r.text("NAME"), Role: role, PeerURLs: splitURLs(r.text("PEER ADDRS")), ClientURLs: splitURLs(clients)}
	started := strings.HasSuffix(strings.ToLower(r.text("STATUS")), "started")
	return m, err == nil && ok && started && complete && len(m.PeerURLs) > 0
}

func statusFrom(r row) (status, bool) {
	id, err := plan.ParseMemberID(r.text("ID"))
	role, roleOK := r.role()
	leads, leadsOK := parseBool(r.text("IS LEADER"))
	st := status{endpoint: r.text("ENDPOINT"), member: id, role: role}
	st.errors, st.listsAlarms = r("ERRORS")
	if leads {
		st.leader = id
	}
	return st, err == nil && roleOK && leadsOK
}

func checkFrom(r row) (check, bool) {
	healthy, ok := parseBool(r.text("HEALTH"))
	return newCheck(r.text("ENDPOINT"), healthy, r.text("ERROR")), ok
}

func newCheck(endpoint string, healthy bool, failure string) check {
	if !healthy {
		failure = cmp.Or(failure, "the health check failed")
	}
	return check{endpoint: endpoint, failure: failure}
}

// Tables are drawn in ASCII or, by newer releases of the table library, in box characters.
var (
	tableRule = regexp.MustCompile(`^(\+[-+]+\+|[├└][─┼┴]+[┤┘])$`)
	// A row of a member or an endpoint, to notice one that has lost its header.
	strayRow = regexp.MustCompile(`^[|│]\s*([0-9a-f]{1,16}\s*[|│]\s*(un)?started|\S+:\d+\s*[|│]\s*(true|false|[0-9a-f]{12,16}\s*[|│]\s*\d+\.))`)
)

func isRow(line []byte) bool {
	return bytes.HasPrefix(line, []byte("|")) || bytes.HasPrefix(line, []byte("│"))
}

// splitRow returns the cells that are closed by a bar.
func splitRow(line []byte) []string {
	cells := strings.Split(strings.ReplaceAll(string(line), "│", "|"), "|")
	cells = cells[1:max(len(cells)-1, 1)]
	for i, cell := range cells {
		cells[i] = strings.Join(strings.Fields(cell), " ")
	}
	return cells
}

// table reads etcdctl's `-w table`, by its header, since releases add columns.
func (s *scanner) table(line []byte) error {
	if !isRow(line) {
		return nil
	}
	header := splitRow(bytes.ToUpper(line))
	has := func(columns ...string) bool {
		return !slices.ContainsFunc(columns, func(c string) bool { return !slices.Contains(header, c) })
	}
	facts, start := &s.into.etcd, s.pos
	switch {
	case has("ID", "STATUS", "NAME", "PEER ADDRS"):
		members, err := readRows(s, "the member list", header, memberFrom)
		if err != nil {
			return err
		}
		return s.addList(start, memberList{members: members})
	case has("ENDPOINT", "ID", "VERSION"):
		statuses, err := readRows(s, "the endpoint status", header, statusFrom)
		facts.statuses = append(facts.statuses, statuses...)
		return err
	case has("ENDPOINT", "HEALTH", "TOOK"):
		checks, err := readRows(s, "the endpoint health", header, checkFrom)
		facts.checks = append(facts.checks, checks...)
		return err
	case strayRow.Match(line):
		return s.truncated(s.pos, "the table")
	}
	return nil
}

// readRows reads from a table's header to the rule that closes it.
func readRows[T any](s *scanner, what string, header []string, parse func(row) (T, bool)) ([]T, error) {
	s.recognised = true
	s.skipLine()
	if s.skipBlank() && tableRule.Match(s.peek()) {
		s.skipLine()
	}
	var rows [][]string
	var starts []int
	for ; s.skipBlank() && isRow(s.peek()); s.skipLine() {
		cells := splitRow(s.peek())
		switch {
		case len(cells) != len(header), cells[0] == "" && len(rows) == 0:
			return nil, s.truncated(s.pos, what)
		case len(rows) == plan.MaxMembers:
			return nil, s.errorAt(s.pos, "%v", errTooManyMembers)
		case cells[0] != "":
			rows, starts = append(rows, cells), append(starts, s.pos)
			continue
		}
		// A long error is wrapped onto further lines.
		last := rows[len(rows)-1]
		for i, cell := range cells {
			if cell != "" && len(last[i]) < maxCell {
				last[i] += " " + cell
			}
		}
	}
	if !tableRule.Match(s.peek()) {
		return nil, s.truncated(s.pos, what+", a table with no closing line,")
	}
	s.skipLine()

	values := make([]T, len(rows))
	for i, cells := range rows {
		var ok bool
		values[i], ok = parse(func(column string) (string, bool) {
			if at := slices.Index(header, column); at >= 0 {
				return cells[at], true
			}
			return "", false
		})
		if !ok {
			return nil, s.truncated(starts[i], what)
		}
	}
	return values, nil
}

// maxCell is room for every alarm of every member.
const maxCell = 2 * plan.MaxMembers * len("memberID:18446744073709551615 alarm:NOSPACE, ")

func (s *scanner) addList(pos int, list memberList) error {
	switch {
	case len(list.members) == 0:
		return s.truncated(pos, "the member list")
	case len(list.members) > plan.MaxMembers:
		return s.errorAt(pos, "%v", errTooManyMembers)
	}
	list.file = s.file
	s.into.etcd.lists = append(s.into.etcd.lists, list)
	return nil
}
