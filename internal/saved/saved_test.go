package saved

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

func asKubeadm(membership.Objects) (membership.Adapter, error) { return kubeadm.New(), nil }

func sample(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// parse reads each text as a file of its own.
func parse(texts ...string) (plan.State, error) {
	f := &Files{}
	for _, text := range texts {
		if err := f.read("file", strings.NewReader(text), 0, time.Time{}); err != nil {
			return plan.State{}, err
		}
	}
	return f.State(asKubeadm, "")
}

func mustParse(t *testing.T, texts ...string) plan.State {
	t.Helper()
	state, err := parse(texts...)
	if err != nil {
		t.Fatal(err)
	}
	return state
}

// brief gives each member as "name role health", in order of name.
func brief(e plan.Etcd) string {
	var members []string
	for _, m := range e.Members {
		members = append(members, strings.Join(strings.Fields(fmt.Sprint(m.Name, " ", m.Role, " ", m.Health)), " "))
	}
	slices.Sort(members)
	return strings.Join(members, ", ")
}

func TestEveryReleaseAndForm(t *testing.T) {
	const voters = "cp-1 voter healthy, cp-2 voter healthy, cp-3 voter healthy"
	for _, release := range []string{"3.4", "3.5", "3.6", "3.7"} {
		for _, scene := range []string{"healthy", "learner", "alarm"} {
			t.Run(release+"/"+scene, func(t *testing.T) {
				session := func(form string) string { return sample(t, "sessions/"+release+"/"+scene+"."+form+".txt") }
				got := mustParse(t, session("json")).Etcd
				want := voters
				if scene == "learner" {
					// Before 3.6 etcdctl retries a learner's refusal until its deadline.
					want += ", cp-4 learner " + map[bool]string{true: "unhealthy", false: "healthy"}[release < "3.6"]
				}
				if brief(got) != want || got.Problem != "" || !got.Linearizable || !got.AlarmsKnown || got.Leader == 0 || got.ClusterID == 0 {
					t.Errorf("got %+v, want %s with a leader and a quorum", got, want)
				}
				if alarmed := len(got.Alarms) == 1 && got.Alarms[0].Kind == plan.NoSpace && got.Alarms[0].Member != 0; alarmed != (scene == "alarm") {
					t.Errorf("alarms: %v", got.Alarms)
				}
				if diff := cmp.Diff(got, mustParse(t, session("table"), session("json"), session("simple")).Etcd); diff != "" {
					t.Errorf("the same facts in three forms: %s", diff)
				}
				got.ClusterID = 0 // Only JSON has it.
				for _, form := range []string{"table", "simple"} {
					if diff := cmp.Diff(got, mustParse(t, session(form)).Etcd); diff != "" {
						t.Errorf("%s: %s", form, diff)
					}
				}
			})
		}
	}
}

func TestFolders(t *testing.T) {
	for folder, want := range map[string]struct {
		members        string
		hosts, ignored int
	}{
		"etcdctl/healthy": {"cp-1 voter healthy, cp-2 voter healthy, cp-3 voter healthy", 0, 1},
		"etcdctl/unstarted-learner-and-dead-member": {"cp-1 voter unreachable, cp-2 voter healthy, cp-3 voter healthy, learner unreachable", 0, 1},
		"kubeadm/1-healthy":                         {"cp1 voter, cp2 voter, cp3 voter", 3, 0},
		"kubeadm/2-unstarted-learner":               {"cp1 voter, cp2 voter, cp3 voter, learner unreachable", 3, 2},
		"kubeadm/3-member-removed-before-drain":     {"cp1 voter, cp2 voter, cp3 voter", 4, 3},
		"kubeadm/4-drained":                         {"cp1 voter, cp2 voter, cp3 voter", 3, 0},
	} {
		f, err := Read([]string{filepath.Join("testdata", folder)}, nil)
		if err != nil {
			t.Fatal(err)
		}
		state, err := f.State(asKubeadm, "")
		if err != nil {
			t.Fatal(err)
		}
		if brief(state.Etcd) != want.members || state.Etcd.Problem != "" || state.Evidence != plan.Saved {
			t.Errorf("%s: got %s (%s), want %s", folder, brief(state.Etcd), state.Etcd.Problem, want.members)
		}
		if len(state.Hosts) != want.hosts || state.HostsKnown != (want.hosts > 0) || len(f.Ignored) != want.ignored {
			t.Errorf("%s: %d hosts, and ignored %v", folder, len(state.Hosts), f.Ignored)
		}
	}
}

const (
	members = `a1, started, cp-1, https://10.0.0.1:2380, https://10.0.0.1:2379, false
b2, started, cp-2, https://10.0.0.2:2380, https://10.0.0.2:2379, false
`
	hexMembers = `{"header":{"cluster_id":"c1"},"members":[{"ID":"a1","name":"cp-1","peerURLs":["https://10.0.0.1:2380"],"clientURLS":["https://10.0.0.1:2379"]},` +
		`{"ID":"b2","name":"cp-2","peerURLs":["https://10.0.0.2:2380"],"clientURLS":["https://10.0.0.2:2379"]}]}`
)

func passed(endpoint string) string {
	return endpoint + " is healthy: successfully committed proposal: took = 2ms\n"
}

func failed(endpoint, why string) string {
	return endpoint + " is unhealthy: failed to commit proposal: " + why + "\n"
}

func answered(endpoint, id string, leads bool, errs string) string {
	return fmt.Sprintf("%s, %s, 3.5.23, 1.2 MB, %t, false, 2, 49, 49, %s\n", endpoint, id, leads, errs)
}

func TestEvidence(t *testing.T) {
	const one, two, local = "https://10.0.0.1:2379", "https://10.0.0.2:2379", "127.0.0.1:2379"
	const timeout, alarm = "context deadline exceeded", "Active Alarm(s): NOSPACE "
	for name, c := range map[string]struct {
		files            []string
		members, problem string
		quorum, alarms   bool
		strangers        int
	}{
		"started proves nothing":   {files: []string{members}, members: "cp-1 voter, cp-2 voter"},
		"status proves nothing":    {files: []string{members, answered(one, "a1", true, "")}, members: "cp-1 voter, cp-2 voter", alarms: true},
		"absence is unknown":       {files: []string{members, passed(one)}, members: "cp-1 voter healthy, cp-2 voter", quorum: true, alarms: true},
		"endpoint with no scheme":  {files: []string{members, passed("10.0.0.1:2379")}, members: "cp-1 voter healthy, cp-2 voter", quorum: true, alarms: true},
		"failed health":            {files: []string{members, failed(one, timeout)}, members: "cp-1 voter unreachable, cp-2 voter"},
		"failed but answering":     {files: []string{members, failed(one, timeout), answered(one, "a1", false, "")}, members: "cp-1 voter unhealthy, cp-2 voter", alarms: true},
		"no leader":                {files: []string{members, passed(one), answered(one, "a1", false, "etcdserver: no leader")}, members: "cp-1 voter unhealthy, cp-2 voter", quorum: true, alarms: true},
		"healthy and not":          {files: []string{members, passed(one), failed(one, timeout)}, members: "cp-1 voter unreachable, cp-2 voter", quorum: true, alarms: true},
		"failed status":            {files: []string{members, passed(two), "Failed to get the status of endpoint " + two + " (" + timeout + ")\n"}, members: "cp-1 voter, cp-2 voter unreachable", quorum: true, alarms: true},
		"loopback alone":           {files: []string{members, passed(local)}, members: "cp-1 voter, cp-2 voter", alarms: true},
		"loopback tied by status":  {files: []string{members, passed(local), answered(local, "b2", true, "")}, members: "cp-1 voter, cp-2 voter healthy", quorum: true, alarms: true},
		"loopback of two hosts":    {files: []string{members, passed(local), answered(local, "a1", false, ""), answered(local, "b2", true, "")}, members: "cp-1 voter, cp-2 voter", alarms: true},
		"alarm of nobody known":    {files: []string{members, failed(one, alarm)}, members: "cp-1 voter unhealthy, cp-2 voter", problem: "no file says whose", quorum: true},
		"alarm with an owner":      {files: []string{members, failed(one, alarm), "memberID:178 alarm:NOSPACE\n"}, members: "cp-1 voter healthy, cp-2 voter", quorum: true, alarms: true},
		"alarm query failed":       {files: []string{members, failed(one, "Unable to fetch the alarm list")}, members: "cp-1 voter unhealthy, cp-2 voter", quorum: true},
		"3.4's empty alarm list":   {files: []string{members, "{}\n"}, members: "cp-1 voter, cp-2 voter"},
		"hex hides learners":       {files: []string{hexMembers, passed(one)}, members: "cp-1 healthy, cp-2", alarms: true},
		"hex and status":           {files: []string{hexMembers, answered(one, "a1", true, "")}, members: "cp-1 voter, cp-2", alarms: true},
		"hex and another list":     {files: []string{hexMembers, members}, members: "cp-1 voter, cp-2 voter"},
		"five fields hide them":    {files: []string{strings.ReplaceAll(members, ", false", "")}, members: "cp-1, cp-2"},
		"a list twice in one file": {files: []string{members + members}, members: "cp-1 voter, cp-2 voter"},
		"different lists":          {files: []string{members, strings.SplitAfter(members, "\n")[0]}, members: "cp-1 voter, cp-2 voter", problem: "member lists"},
		"different roles":          {files: []string{members, strings.Replace(members, "false", "true", 1)}, members: "cp-1 voter, cp-2 voter", problem: "learner in one"},
		"a learner that reads":     {files: []string{strings.Replace(members, "false", "true", 1), passed(one)}, members: "cp-1 learner healthy, cp-2 voter", problem: "only a voter", alarms: true},
		"different leaders":        {files: []string{members, answered(one, "a1", true, ""), answered(two, "b2", true, "")}, members: "cp-1 voter, cp-2 voter", problem: "different leaders", alarms: true},
		"leader and not":           {files: []string{members, answered(one, "a1", true, ""), answered(one, "a1", false, "")}, members: "cp-1 voter, cp-2 voter", problem: "leads in one", alarms: true},
		"status of an unlisted ID": {files: []string{members, passed(one), answered(one, "ff", true, "")}, members: "cp-1 voter, cp-2 voter", problem: "not in the member list", alarms: true},
		"list cut between lines":   {files: []string{members, failed("https://10.0.0.3:2379", timeout)}, members: "cp-1 voter, cp-2 voter", problem: "no listed member"},
		"another cluster": {
			files:   []string{hexMembers, passed(two), `[{"Endpoint":"` + two + `","Status":{"header":{"cluster_id":7,"member_id":178},"leader":178}}]`},
			members: "cp-1, cp-2", strangers: 1, alarms: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := mustParse(t, c.files...).Etcd
			if brief(got) != c.members || got.Linearizable != c.quorum || got.AlarmsKnown != c.alarms || len(got.Strangers) != c.strangers ||
				(got.Problem == "") != (c.problem == "") || !strings.Contains(got.Problem, c.problem) {
				t.Errorf("got %s: %+v", brief(got), got)
			}
			slices.Reverse(c.files)
			if diff := cmp.Diff(got, mustParse(t, c.files...).Etcd); diff != "" {
				t.Errorf("in reverse order: %s", diff)
			}
			if diff := cmp.Diff(got, mustParse(t, strings.Join(c.files, "\n$ etcdctl\n")).Etcd); diff != "" {
				t.Errorf("in one file: %s", diff)
			}
		})
	}
}

func TestAlarmOfNoMember(t *testing.T) {
	want := []plan.Alarm{{Kind: plan.Corrupt}}
	for _, text := range []string{"alarm:CORRUPT\n", `{"header":{"cluster_id":1},"alarms":[{"alarm":2}]}`, answered("10.0.0.1:2379", "a1", true, "alarm:CORRUPT ")} {
		if got := mustParse(t, members, text).Etcd.Alarms; !slices.Equal(got, want) {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestRoundedIDs(t *testing.T) {
	list := sample(t, "etcdctl/healthy/member-list.json")
	for _, format := range []func(float64) string{
		func(f float64) string { text, _ := json.Marshal(f); return string(text) }, // As jq 1.6 and JavaScript do.
		func(f float64) string { return fmt.Sprintf("%.0f", f) },
		func(f float64) string { return fmt.Sprintf("%e", f) },
	} {
		damaged := regexp.MustCompile(`\d{17,}`).ReplaceAllStringFunc(list, func(id string) string {
			var f float64
			if err := json.Unmarshal([]byte(id), &f); err != nil {
				t.Fatal(err)
			}
			return format(f)
		})
		if got := mustParse(t, damaged).Etcd; len(got.Members) > 0 || got.ClusterID != 0 || !strings.Contains(got.Problem, "rounded") {
			t.Errorf("%s: got %+v", damaged, got)
		}
	}
}

func encode(t *testing.T, order unicode.Endianness, text string) string {
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestAsPeopleSaveAndPaste(t *testing.T) {
	const log = `{"level":"warn","msg":"retrying of unary invoker failed","target":"etcd-endpoints://0xc0/127.0.0.1:2379"}`
	replace := func(old, new string) func(string) string {
		return func(text string) string { return strings.ReplaceAll(text, old, new) }
	}
	variations := map[string]func(string) string{
		"CRLF":             replace("\n", "\r\n"),
		"CRLF twice":       replace("\n", "\r\r\n"),
		"CR":               replace("\n", "\r"),
		"blank lines":      replace("\n", "\n\n"),
		"trailing space":   replace("\n", "  \n"),
		"no-break spaces":  replace(" ", "\u00a0"),
		"indented":         func(s string) string { return "    " + strings.ReplaceAll(s, "\n", "\n    ") },
		"BOM":              func(s string) string { return "\ufeff" + s },
		"UTF-16LE":         func(s string) string { return encode(t, unicode.LittleEndian, strings.ReplaceAll(s, "\n", "\r\n")) },
		"UTF-16BE":         func(s string) string { return encode(t, unicode.BigEndian, s) },
		"no final newline": func(s string) string { return strings.TrimRight(s, "\n") },
		"title":            func(s string) string { return "Production etcd, taken 09:14\nstatus: degraded\n\n" + s },
		"fenced":           func(s string) string { return "```yaml\n" + s + "```\n" },
		"prompts":          func(s string) string { return "[root@cp-1 ~]# run it\n" + s + "root@cp-1:~# " },
		"coloured prompts": func(s string) string {
			return "\x1b]0;cp-1\a\x1b[01;32mroot@cp-1\x1b[00m:~$ run\n\x1b[?2004l" + s + "\x1b[?2004h$ "
		},
		"warnings":          func(s string) string { return log + "\nWarning: deprecated\n" + s + log + "\nerror: lost connection\n" },
		"a broken log line": func(s string) string { return log[:30] + "\n" + s },
		"twice":             func(s string) string { return s + s },
	}
	var sets [][]string
	for _, form := range []string{"json", "table", "simple"} {
		sets = append(sets, []string{sample(t, "sessions/3.5/alarm."+form+".txt")}, []string{sample(t, "sessions/3.7/learner."+form+".txt")})
	}
	nodes := sample(t, "kubeadm/1-healthy/nodes.yaml")
	for _, form := range []string{nodes, indentedJSON(t, nodes), nodeTable} {
		sets = append(sets, []string{form, sample(t, "kubeadm/1-healthy/kubeadm-config.yaml"), sample(t, "kubeadm/1-healthy/member-list.txt"), sample(t, "kubeadm/1-healthy/endpoint-status.json")})
	}
	for i, set := range sets {
		want := mustParse(t, set...)
		for name, vary := range variations {
			var apart []string
			for _, text := range set {
				apart = append(apart, vary(text))
			}
			for _, files := range [][]string{apart, {vary(strings.Join(set, ""))}} {
				if got, err := parse(files...); err != nil || !cmp.Equal(want, got) {
					t.Errorf("set %d in %d files, %s: %v %s", i, len(files), name, err, cmp.Diff(want, got))
				}
			}
		}
	}
}

const nodeTable = `NAME   STATUS                        ROLES           AGE   VERSION   INTERNAL-IP   EXTERNAL-IP   OS-IMAGE                         KERNEL-VERSION   CONTAINER-RUNTIME
cp1    Ready                         control-plane   72s   v1.34.3   10.77.0.11    <none>        Debian GNU/Linux 12 (bookworm)   6.1.0            containerd://1.6.20
cp2    Ready                         control-plane   54s   v1.34.3   10.77.0.12    <none>        Debian GNU/Linux 12 (bookworm)   6.1.0            containerd://1.6.20
cp3    Ready                         control-plane   40s   v1.34.3   10.77.0.13    <none>        Debian GNU/Linux 12 (bookworm)   6.1.0            containerd://1.6.20
w1     NotReady,SchedulingDisabled   <none>          9s    v1.34.3   10.77.0.21    <none>        Debian GNU/Linux 12 (bookworm)   6.1.0            containerd://1.6.20
`

func indentedJSON(t testing.TB, text string) string {
	data, err := yaml.YAMLToJSON([]byte(text))
	var out bytes.Buffer
	if err = errors.Join(err, json.Indent(&out, data, "", "    ")); err != nil {
		t.Fatal(err)
	}
	return out.String() + "\n"
}

func TestStylesOfKubectlOutput(t *testing.T) {
	nodes, pods := sample(t, "kubeadm/1-healthy/nodes.yaml"), sample(t, "kubeadm/1-healthy/pods.yaml")
	want := mustParse(t, nodes, pods)
	if h := want.Hosts[1]; h.Name != "cp2" || h.MemberName != "cp2" || h.Addresses[0] != "10.77.0.12" || h.API != plan.Healthy {
		t.Fatalf("got %+v", h)
	}
	var list struct{ Items []json.RawMessage }
	if err := yaml.Unmarshal([]byte(nodes), &list); err != nil {
		t.Fatal(err)
	}
	var documents, objects []string
	for _, item := range list.Items {
		text, _ := yaml.JSONToYAML(item)
		documents, objects = append(documents, string(text)), append(objects, string(item))
	}
	nested := regexp.MustCompile(`(?m)^[- ] `)
	for name, text := range map[string]string{
		"JSON":           indentedJSON(t, nodes),
		"JSON lines":     strings.Join(objects, "\n"),
		"the API's list": `{"kind":"NodeList","apiVersion":"v1","items":[` + strings.ReplaceAll(strings.Join(objects, ","), `"apiVersion":"v1","kind":"Node",`, "") + "]}",
		"documents":      strings.Join(documents, "---\n"),
		"concatenated":   strings.Join(documents, ""),
		"indented items": nested.ReplaceAllString(nodes, "  $0"),
		"bare dashes":    strings.ReplaceAll(nodes, "\n- ", "\n-\n  "),
		"flow items":     "apiVersion: v1\nkind: List\nitems:\n- " + strings.Join(objects, "\n- ") + "\n",
		"flow list":      "apiVersion: v1\nkind: List\nitems: [" + strings.Join(objects, ",") + "]\n",
		"comments":       strings.NewReplacer("  kind: Node\n", "# a comment\n  kind: Node # another\n", "    labels:\n", "    labels: # roles\n").Replace(nodes),
		"anchors":        strings.Replace(strings.ReplaceAll(nodes, "  spec: {}", "  spec: *none"), "*none", "&none {}", 1),
		"with a table":   nodeTable + nodes,
		"with Longhorn":  nodes + "---\napiVersion: longhorn.io/v1beta2\nkind: Node\nmetadata:\n  name: cp1\n  labels: {node-role.kubernetes.io/etcd: a}\n",
	} {
		if got, err := parse(text, indentedJSON(t, pods)); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%s: %v %s", name, err, cmp.Diff(want, got))
		}
	}
}

func TestNodesThatDisagree(t *testing.T) {
	nodes := sample(t, "kubeadm/1-healthy/nodes.yaml")
	state, err := json.Marshal(mustParse(t, nodes))
	if err != nil {
		t.Fatal(err)
	}
	for name, other := range map[string]string{
		"another UID": strings.Replace(nodes, "uid: 8286f820", "uid: 0286f820", 1),
		"not Ready":   strings.Replace(nodeTable, "cp1    Ready   ", "cp1    NotReady", 1),
	} {
		for _, files := range [][]string{{nodes, other}, {other, nodes}, {string(state), other}} {
			if got := mustParse(t, files...).Etcd.Problem; !strings.Contains(got, "disagree about the host cp1") {
				t.Errorf("%s: got the problem %q", name, got)
			}
		}
	}
}

// A cut is either refused or harmless. Between two lines of a form that has no frame
// it cannot be seen, and shows only against other files.
func TestEveryCut(t *testing.T) {
	const dir = "etcdctl/healthy/"
	nodes := sample(t, "kubeadm/1-healthy/nodes.yaml")
	list := sample(t, dir+"member-list.json")
	texts := []string{nodes, indentedJSON(t, nodes), nodeTable, "memberID:11682793193164924449 alarm:NOSPACE\n"}
	for _, name := range []string{"member-list", "endpoint-status", "endpoint-health"} {
		for _, form := range []string{".json", ".table.txt", ".simple.txt"} {
			texts = append(texts, sample(t, dir+name+form))
		}
	}
	for _, text := range texts {
		framed := !strings.Contains(text, ", started,") && !strings.HasPrefix(text, "http") && text != nodeTable
		for cut := 1; cut < len(text); cut += 1 + len(text)/700 {
			got, err := parse(list, text[:cut])
			if err != nil {
				continue
			}
			whole := text
			if !framed {
				whole = text[:cut+strings.IndexByte(text[cut-1:], '\n')]
			}
			if strings.TrimSpace(text[:cut]) == "[" || text[:cut] == "{" {
				t.Errorf("%q was accepted", text[:cut])
			}
			if diff := cmp.Diff(mustParse(t, list, whole), got); diff != "" {
				t.Errorf("a file that ends in %q was misread: %s", text[max(cut-60, 0):cut], diff)
			}
		}
	}
}

func TestStartScrolledAway(t *testing.T) {
	nodes := sample(t, "kubeadm/1-healthy/nodes.yaml")
	for _, text := range []string{nodes, indentedJSON(t, nodes), sample(t, "etcdctl/healthy/member-list.table.txt")} {
		lines := strings.SplitAfter(text, "\n")
		if _, err := parse(members + strings.Join(lines[len(lines)/2:], "")); err == nil || !strings.Contains(err.Error(), "truncated") {
			t.Errorf("%.20q: got %v", text, err)
		}
	}
}

func TestMangledRowIsNotPassedOver(t *testing.T) {
	for _, row := range []string{"c3, begun, cp-3, https://10.0.0.3:2380, https://10.0.0.3:2379, false\n", "c3,started,cp-3,https://10.0.0.3:2380,,false\n"} {
		if _, err := parse(row + members); err == nil {
			t.Errorf("%q was accepted", row)
		}
	}
}

func TestErrorsQuoteNothing(t *testing.T) {
	pods := strings.Replace(sample(t, "kubeadm/1-healthy/pods.yaml"), `creationTimestamp: "2027`, `creationTimestamp: "hunter2`, 1)
	for _, text := range []string{
		pods, indentedJSON(t, pods),
		"apiVersion: v1\nkind: Pod\nmetadata: {name: *hunter2}\n",
		`{"apiVersion":"v1","kind":"Pod","metadata":hunter2}`,
		`{"version":1,"verdict":"Wait","state":{"version":1,"now":"hunter2"}}`,
		"apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata:\n  name: offramp\n  namespace: kube-system\n  annotations:\n    offramp.io/record: '{\"version\":1,\"suspects\":[{\"member\":\"hunter2\"}]}'\n",
	} {
		if _, err := parse(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: got %v", text, err)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte("y\n"), len(p))), nil }

func TestLimit(t *testing.T) {
	if _, err := readText(endless{}, 0, 1<<16); !errors.Is(err, errTooLarge) {
		t.Errorf("an endless pipe: %v", err)
	}
	dir := t.TempDir()
	write := func(name, start string, size int64) {
		file, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		_, err = io.WriteString(file, start)
		if err := errors.Join(err, file.Truncate(size), file.Close()); err != nil {
			t.Fatal(err)
		}
	}
	write("members", members, int64(len(members)))
	write("snapshot.db", "", MaxBytes+1)
	if f, err := Read([]string{dir}, nil); err != nil || len(f.Ignored) != 1 {
		t.Errorf("a snapshot in the folder: %v", err)
	}
	write("pods", strings.Repeat(members, 100), MaxBytes+1)
	if _, err := Read([]string{dir}, nil); !errors.Is(err, errTooLarge) {
		t.Errorf("a file past the limit: %v", err)
	}
}

func TestWorkloadHasOnlyTheNodesPods(t *testing.T) {
	pod := func(name, node string) string {
		return fmt.Sprintf("- apiVersion: v1\n  kind: Pod\n  spec:\n    nodeName: %s\n  metadata:\n    name: %s\n", node, name)
	}
	list := "apiVersion: v1\nitems:\n" + pod("here", "cp1") + pod("longer", "cp10") + pod("named-cp1", "cp2") + "kind: List\n"
	for _, text := range []string{list, indentedJSON(t, list)} {
		f, err := Read([]string{"-"}, strings.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		if w, err := f.Workload("cp1"); err != nil || len(w.Pods) != 1 || w.Pods[0].Name != "here" {
			t.Errorf("got %+v, %v from\n%s", w.Pods, err, text)
		}
	}
}
