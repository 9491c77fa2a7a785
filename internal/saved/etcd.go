package saved

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/alarms"
	"github.com/offramp/offramp/plan"
)

var errTooManyMembers = fmt.Errorf("there are more than %d etcd members, which is the limit", plan.MaxMembers)

// facts are what the files say about etcd, in no order that matters.
type facts struct {
	lists    []memberList
	statuses []status
	checks   []check
	// silences are the endpoints that did not answer `endpoint status`.
	silences     []check
	alarms       []plan.Alarm
	alarmsListed bool
	// origins are the cluster IDs of outputs that have no other place for one.
	origins  []plan.Stranger
	observed []plan.Etcd
	problems []string
}

type memberList struct {
	file    string
	cluster plan.ClusterID
	members []plan.Member
}

// status is one member's answer to `endpoint status`.
type status struct {
	endpoint string
	cluster  plan.ClusterID
	member   plan.MemberID
	// leader is the member itself exactly if it leads. Only JSON names another.
	leader      plan.MemberID
	role        plan.Role
	errors      string
	listsAlarms bool
}

// check is one result of `endpoint health`. It passed if there is no failure.
type check struct{ endpoint, failure string }

// addObserved adds what offramp itself once saw.
func (f *facts) addObserved(file string, e plan.Etcd) {
	f.observed = append(f.observed, e)
	if len(e.Members) > 0 {
		f.lists = append(f.lists, memberList{file: file, cluster: e.ClusterID, members: e.Members})
	}
	f.alarms = append(f.alarms, e.Alarms...)
	f.alarmsListed = f.alarmsListed || e.AlarmsKnown
	f.origins = append(f.origins, e.Strangers...)
	if e.Problem != "" {
		f.problems = append(f.problems, e.Problem)
	}
}

// merger weighs facts against each other. Of two values it keeps the worse, and
// where neither is worse it notes a problem.
type merger struct {
	*facts
	etcd    plan.Etcd
	members map[plan.MemberID]*plan.Member
	// at holds the members that an address may stand for. Zero is a stranger.
	at       map[string][]plan.MemberID
	answered map[plan.MemberID]bool
	// read holds the members on which a linearizable read worked.
	read    map[plan.MemberID]bool
	leaders map[plan.MemberID]bool
	noted   []string
}

func (f *facts) merge() plan.Etcd {
	m := merger{
		facts:    f,
		etcd:     plan.Etcd{Alarms: slices.Clone(f.alarms), AlarmsKnown: f.alarmsListed},
		members:  map[plan.MemberID]*plan.Member{},
		at:       map[string][]plan.MemberID{},
		answered: map[plan.MemberID]bool{},
		read:     map[plan.MemberID]bool{},
		leaders:  map[plan.MemberID]bool{},
		noted:    slices.Clone(f.problems),
	}
	m.chooseCluster()
	m.mergeLists()
	if len(m.members) > plan.MaxMembers {
		return plan.Etcd{Problem: errTooManyMembers.Error()}
	}
	if len(m.members) > 0 {
		m.mergeObserved()
		m.mergeStatuses()
		m.mergeChecks()
		m.chooseLeader()
	}
	for _, id := range slices.Sorted(maps.Keys(m.members)) {
		member := m.members[id]
		if member.Name == "" && len(member.ClientURLs) == 0 {
			m.lower(id, plan.Unreachable, "it has never started")
		}
		if m.read[id] && member.Role == plan.Learner {
			m.note("member %s is listed as a learner, but served a read that only a voter can", id)
		}
		m.etcd.Linearizable = m.etcd.Linearizable || m.read[id] && member.Role == plan.Voter
		m.etcd.Members = append(m.etcd.Members, *member)
	}
	m.etcd.Alarms = alarms.Distinct(m.etcd.Alarms)
	m.etcd.Problem = summary(m.noted)
	return m.etcd
}

// summary joins the first few problems.
func summary(problems []string) string {
	const most = 3
	problems = slices.Compact(slices.Sorted(slices.Values(problems)))
	if len(problems) > most {
		problems = append(problems[:most], fmt.Sprintf("and %d more", len(problems)-most))
	}
	return strings.Join(problems, "; ")
}

func (m *merger) note(format string, args ...any) {
	m.noted = append(m.noted, fmt.Sprintf(format, args...))
}

// chooseCluster takes the cluster of the member list, or else of most endpoints.
func (m *merger) chooseCluster() {
	all := slices.Clone(m.origins)
	listed, endpoints := map[plan.ClusterID]int{}, map[plan.ClusterID]int{}
	for _, list := range m.lists {
		all = append(all, plan.Stranger{Endpoint: list.file, ClusterID: list.cluster})
		listed[list.cluster] = 1
	}
	for _, st := range m.statuses {
		all = append(all, plan.Stranger{Endpoint: st.endpoint, ClusterID: st.cluster})
	}
	all = slices.DeleteFunc(all, func(s plan.Stranger) bool { return s.ClusterID == 0 })
	if len(all) == 0 {
		return
	}
	slices.SortFunc(all, func(a, b plan.Stranger) int {
		return cmp.Or(cmp.Compare(a.ClusterID, b.ClusterID), cmp.Compare(a.Endpoint, b.Endpoint))
	})
	all = slices.Compact(all)
	for _, s := range all {
		endpoints[s.ClusterID]++
	}
	m.etcd.ClusterID = slices.MaxFunc(all, func(a, b plan.Stranger) int {
		return cmp.Or(cmp.Compare(listed[a.ClusterID], listed[b.ClusterID]), cmp.Compare(endpoints[a.ClusterID], endpoints[b.ClusterID]))
	}).ClusterID
	for _, s := range all {
		if m.strange(s.ClusterID) {
			m.etcd.Strangers = append(m.etcd.Strangers, s)
		}
	}
}

func (m *merger) strange(cluster plan.ClusterID) bool {
	return cluster != 0 && cluster != m.etcd.ClusterID
}

func (m *merger) mergeLists() {
	// files holds, for each distinct list, the first file by name that has it.
	files := map[string]string{}
	for _, list := range m.lists {
		if m.strange(list.cluster) {
			continue
		}
		var entries []string
		for _, listed := range list.members {
			entry := plan.Member{ID: listed.ID, Name: listed.Name, PeerURLs: listed.PeerURLs, ClientURLs: listed.ClientURLs}
			entries = append(entries, identity(entry))
			known, ok := m.members[entry.ID]
			if !ok {
				m.members[entry.ID] = &entry
			} else if identity(*known) != identity(entry) {
				m.note("member %s is listed with different names or addresses", entry.ID)
				if identity(entry) > identity(*known) {
					entry.Role = known.Role
					*known = entry
				}
			}
			m.setRole(entry.ID, listed.Role)
			for _, url := range entry.ClientURLs {
				m.tie(url, entry.ID)
			}
		}
		slices.Sort(entries)
		key := strings.Join(slices.Compact(entries), "\n")
		files[key] = min(cmp.Or(files[key], list.file), list.file)
	}
	if len(files) > 1 {
		m.note("the member lists in %s differ", strings.Join(slices.Compact(slices.Sorted(maps.Values(files))), " and "))
	}
}

func identity(m plan.Member) string {
	return fmt.Sprintf("%s %q %q %q", m.ID, m.Name, slices.Sorted(slices.Values(m.PeerURLs)), slices.Sorted(slices.Values(m.ClientURLs)))
}

func (m *merger) setRole(id plan.MemberID, role plan.Role) {
	member := m.members[id]
	if role != "" && member.Role != "" && role != member.Role {
		m.note("member %s is a learner in one output and a voter in another", id)
		role = plan.Voter
	}
	member.Role = cmp.Or(role, member.Role)
}

// hostPort is an endpoint without its scheme, which etcdctl prints only if it was typed.
func hostPort(endpoint string) string {
	if _, rest, ok := strings.Cut(endpoint, "://"); ok {
		endpoint = rest
	}
	endpoint = strings.ToLower(strings.TrimSuffix(endpoint, "/"))
	if parsed, err := netip.ParseAddrPort(endpoint); err == nil {
		return parsed.String()
	}
	return endpoint
}

func isLoopback(at string) bool {
	host, _, _ := net.SplitHostPort(at)
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && (ip.IsLoopback() || ip.IsUnspecified())
}

func (m *merger) tie(endpoint string, id plan.MemberID) {
	if at := hostPort(endpoint); !slices.Contains(m.at[at], id) && len(m.at[at]) <= plan.MaxMembers {
		m.at[at] = append(m.at[at], id)
	}
}

var severity = map[plan.Health]int{plan.Healthy: 1, plan.Unhealthy: 2, plan.Unreachable: 3}

// lower records a finding about a member's health, unless a worse one is known.
func (m *merger) lower(id plan.MemberID, health plan.Health, detail string) {
	member, ok := m.members[id]
	if ok && cmp.Or(cmp.Compare(severity[health], severity[member.Health]), cmp.Compare(detail, member.Detail)) > 0 {
		member.Health, member.Detail = health, detail
	}
}

func (m *merger) mergeObserved() {
	for _, e := range m.observed {
		if m.strange(e.ClusterID) {
			continue
		}
		m.etcd.Linearizable = m.etcd.Linearizable || e.Linearizable
		m.leaders[e.Leader] = true
		for _, member := range e.Members {
			m.lower(member.ID, member.Health, member.Detail)
		}
	}
}

func (m *merger) mergeStatuses() {
	for _, st := range m.statuses {
		if m.strange(st.cluster) {
			m.tie(st.endpoint, 0)
			continue
		}
		if m.members[st.member] == nil {
			m.note("%s answers as member %s, which is not in the member list", st.endpoint, st.member)
			m.tie(st.endpoint, 0)
			continue
		}
		m.tie(st.endpoint, st.member)
		m.setRole(st.member, st.role)
		m.answered[st.member] = true
		m.leaders[st.leader] = true
		m.etcd.Alarms = append(m.etcd.Alarms, alarms.Parse(st.errors)...)
		m.etcd.AlarmsKnown = m.etcd.AlarmsKnown || st.listsAlarms
		if strings.Contains(st.errors, "no leader") {
			m.lower(st.member, plan.Unhealthy, "it has no leader")
		}
	}
}

func (m *merger) chooseLeader() {
	delete(m.leaders, 0)
	var names []string
	for _, id := range slices.Sorted(maps.Keys(m.leaders)) {
		names = append(names, id.String())
		m.etcd.Leader = id
	}
	leader := m.etcd.Leader
	switch {
	case len(names) == 0:
		return
	case len(names) > 1:
		m.note("the files name different leaders (%s)", strings.Join(names, ", "))
	case m.members[leader] == nil:
		m.note("the leader, %s, is not in the member list", leader)
	case slices.ContainsFunc(m.statuses, func(st status) bool { return st.member == leader && st.leader != leader }):
		m.note("member %s leads in one output and not in another", leader)
	default:
		return
	}
	m.etcd.Leader = 0
}

// mergeChecks follows etcdctl's `endpoint health`: a linearizable read and then,
// from 3.5 on, a look at the alarms.
func (m *merger) mergeChecks() {
	local := false
	for _, member := range m.members {
		local = local || slices.ContainsFunc(member.PeerURLs, func(url string) bool { return isLoopback(hostPort(url)) })
	}
	behind := func(c check) []plan.MemberID {
		ids := m.at[hostPort(c.endpoint)]
		// 127.0.0.1 is whichever host ran the command. Any other unknown endpoint
		// may be a member that a cut or older list lacks.
		if len(ids) == 0 && (local || !isLoopback(hostPort(c.endpoint))) {
			m.note("no listed member has the endpoint %s", c.endpoint)
		}
		return ids
	}
	for _, c := range m.silences {
		for _, id := range behind(c) {
			m.lower(id, plan.Unreachable, c.failure)
		}
	}
	for _, c := range m.checks {
		ids := behind(c)
		alarmed := strings.Contains(c.failure, "Active Alarm")
		if alarmed && len(m.etcd.Alarms) == 0 {
			m.note("the health check reports an active alarm, and no file says whose; add `etcdctl alarm list`")
		}
		m.etcd.AlarmsKnown = m.etcd.AlarmsKnown || c.failure == ""
		for _, id := range ids {
			// An address that stands for several members vouches for none, and casts doubt on all.
			sure := len(ids) == 1
			switch {
			case id == 0:
			case c.failure == "", alarmed && len(m.etcd.Alarms) > 0:
				if sure {
					m.read[id] = true
					m.lower(id, plan.Healthy, "")
				}
			case alarmed, strings.Contains(c.failure, "Unable to fetch the alarm list"):
				m.read[id] = m.read[id] || sure
				m.lower(id, plan.Unhealthy, strings.TrimSpace(c.failure))
			case strings.Contains(c.failure, "not supported for learner"):
				if sure {
					m.setRole(id, plan.Learner)
					m.lower(id, plan.Healthy, "")
				}
			case m.answered[id]:
				m.lower(id, plan.Unhealthy, c.failure)
			default:
				m.lower(id, plan.Unreachable, c.failure)
			}
		}
	}
}
