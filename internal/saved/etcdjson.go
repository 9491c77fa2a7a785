package saved

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/offramp/offramp/plan"
)

// jsonID is an ID as it was written: a decimal number, or with --hex a string.
type jsonID struct {
	text   string
	quoted bool
	value  plan.MemberID
}

func (id *jsonID) UnmarshalJSON(data []byte) error {
	id.text, id.quoted = strings.Trim(string(data), `"`), data[0] == '"'
	return nil
}

var errRounded = errors.New("rounded IDs")

// resolve parses the IDs of one output together, since only together do they show
// their base, and whether a tool has put them through floating point.
func resolve(ids []*jsonID) (hex bool, err error) {
	hex = slices.ContainsFunc(ids, func(id *jsonID) bool { return id.quoted }) &&
		!slices.ContainsFunc(ids, func(id *jsonID) bool { return id.quoted && len(strings.TrimPrefix(id.text, "0x")) > 16 })
	rounded, exact := map[plan.MemberID]bool{}, false
	for _, id := range ids {
		if id.text == "" {
			continue
		}
		if hex && id.quoted {
			if err := id.value.UnmarshalText([]byte(id.text)); err != nil {
				return hex, err
			}
			continue
		}
		float, err := strconv.ParseFloat(id.text, 64)
		if err != nil || float < 0 {
			return hex, strconv.ErrSyntax
		}
		n, err := strconv.ParseUint(id.text, 10, 64)
		if err != nil {
			return hex, errRounded
		}
		id.value = plan.MemberID(n)
		if n > 1<<53 {
			if id.text == strconv.FormatFloat(float, 'f', -1, 64) || id.text == strconv.FormatFloat(float, 'f', 0, 64) {
				rounded[id.value] = true
			} else {
				exact = true
			}
		}
	}
	// About one true ID in 500 looks rounded, so one alone shows nothing.
	if len(rounded) > 1 && !exact {
		return hex, errRounded
	}
	return hex, nil
}

type jsonHeader struct {
	Cluster jsonID `json:"cluster_id"`
	Member  jsonID `json:"member_id"`
}

func (h *jsonHeader) ids() []*jsonID { return []*jsonID{&h.Cluster, &h.Member} }

// addEtcdJSON adds v if it is etcdctl's.
func (s *scanner) addEtcdJSON(pos int, v *jsonValue) error {
	var err error
	var what string
	switch {
	case v.array && v.has("Endpoint") && v.has("Status"):
		what, err = "the endpoint status", s.addJSONStatuses(v.raw)
	case v.array && v.has("endpoint") && v.has("health"):
		what, err = "the endpoint health", s.addJSONChecks(v.raw)
	case v.array && len(v.fields) > 0, v.strange:
		return nil
	case strings.Contains(string(v.fields["members"]), `"peerURLs"`):
		var list memberList
		if list, err = parseJSONMembers(v.raw); err == nil {
			s.recognised = true
			return s.addList(pos, list)
		}
		what = "the member list"
	case strings.Contains(string(v.fields["alarms"]), `"alarm"`),
		len(v.fields) == 1 && strings.Contains(string(v.fields["header"]), `"cluster_id"`):
		what, err = "the alarm list", s.addJSONAlarms(v.raw)
	case len(v.fields) > 0:
		return nil
	}
	// What is left is the "[]" of no answers or 3.4's "{}" of no alarms. Neither proves anything.
	s.recognised = true
	if errors.Is(err, errRounded) {
		s.into.etcd.problems = append(s.into.etcd.problems,
			"the IDs in "+s.file+" were rounded by a tool that reads numbers as floats, such as jq before 1.7; "+
				"save etcdctl's output unchanged")
	} else if err != nil {
		return s.truncated(pos, what)
	}
	return nil
}

var errIncomplete = errors.New("a field is missing")

func parseJSONMembers(raw []byte) (memberList, error) {
	var out struct {
		Header  jsonHeader
		Members []struct {
			ID                   jsonID
			Name                 string
			PeerURLs, ClientURLs []string
			IsLearner            *bool
		}
	}
	if err := json.Unmarshal(raw, &out); err != nil {
		return memberList{}, err
	}
	ids, flagged := out.Header.ids(), false
	for i := range out.Members {
		ids = append(ids, &out.Members[i].ID)
		flagged = flagged || out.Members[i].IsLearner != nil
	}
	hex, err := resolve(ids)
	if err != nil {
		return memberList{}, err
	}
	list := memberList{cluster: plan.ClusterID(out.Header.Cluster.value)}
	for _, m := range out.Members {
		if m.ID.value == 0 || len(m.PeerURLs) == 0 {
			return memberList{}, errIncomplete
		}
		member := plan.Member{ID: m.ID.value, Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs}
		// Most releases drop the learner flag under --hex.
		if !hex || flagged {
			member.Role = roleOf(m.IsLearner != nil && *m.IsLearner)
		}
		list.members = append(list.members, member)
	}
	return list, nil
}

func (s *scanner) addJSONStatuses(raw []byte) error {
	var out []struct {
		Endpoint string
		Status   struct {
			Header    jsonHeader
			Leader    jsonID
			IsLearner bool
			Errors    []string
		}
	}
	if err := json.Unmarshal(raw, &out); err != nil {
		return err
	}
	var ids []*jsonID
	for i := range out {
		ids = append(append(ids, out[i].Status.Header.ids()...), &out[i].Status.Leader)
	}
	if _, err := resolve(ids); err != nil {
		return err
	}
	for _, e := range out {
		if e.Status.Header.Member.value == 0 {
			return errIncomplete
		}
		s.into.etcd.statuses = append(s.into.etcd.statuses, status{
			endpoint:    e.Endpoint,
			cluster:     plan.ClusterID(e.Status.Header.Cluster.value),
			member:      e.Status.Header.Member.value,
			leader:      e.Status.Leader.value,
			role:        roleOf(e.Status.IsLearner),
			errors:      strings.Join(e.Status.Errors, ", "),
			listsAlarms: true,
		})
	}
	return nil
}

func (s *scanner) addJSONChecks(raw []byte) error {
	var out []struct {
		Endpoint, Error string
		Health          *bool
	}
	if err := json.Unmarshal(raw, &out); err != nil {
		return err
	}
	for _, e := range out {
		if e.Health == nil || e.Endpoint == "" {
			return errIncomplete
		}
		s.into.etcd.checks = append(s.into.etcd.checks, newCheck(e.Endpoint, *e.Health, e.Error))
	}
	return nil
}

// alarmKinds maps etcd's AlarmType, which JSON gives by number or by name.
var alarmKinds = map[string]plan.AlarmKind{"1": plan.NoSpace, "2": plan.Corrupt, `"NOSPACE"`: plan.NoSpace, `"CORRUPT"`: plan.Corrupt}

func (s *scanner) addJSONAlarms(raw []byte) error {
	var out struct {
		Header jsonHeader
		Alarms []struct {
			MemberID jsonID
			Alarm    json.RawMessage
		}
	}
	if err := json.Unmarshal(raw, &out); err != nil {
		return err
	}
	ids := out.Header.ids()
	for i := range out.Alarms {
		ids = append(ids, &out.Alarms[i].MemberID)
	}
	if _, err := resolve(ids); err != nil {
		return err
	}
	facts := &s.into.etcd
	for _, a := range out.Alarms {
		kind, ok := alarmKinds[string(a.Alarm)]
		if !ok {
			return errIncomplete
		}
		facts.alarms = append(facts.alarms, plan.Alarm{Member: a.MemberID.value, Kind: kind})
	}
	facts.alarmsListed = true
	facts.origins = append(facts.origins, plan.Stranger{Endpoint: s.file, ClusterID: plan.ClusterID(out.Header.Cluster.value)})
	return nil
}
