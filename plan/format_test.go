package plan_test

import (
	"encoding/json"
	"errors"
	"go/build"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/offramp/offramp/plan"
)

// The files in testdata/v1 were written by format version 1, and must never be edited.
// Each has every field set, so a field that is renamed or dropped shows here.
func TestVersion1StillOpensWhole(t *testing.T) {
	t.Run("record", opensWhole[plan.Record]("testdata/v1/record.json"))
	t.Run("state", opensWhole[plan.State]("testdata/v1/state.json"))
	t.Run("plan", opensWhole[plan.Plan]("testdata/v1/plan.json"))
}

// migrated is the record of those files in the present format.
const migrated = `{"version": 2, "operations": [{
	"kind": "removal", "phase": "host off", "clusterID": "ed9f7ad3c323a027", "host": "host", "nodeUID": "nodeuid",
	"member": "ed9f7ad3c323a027", "memberName": "membername", "peerURLs": ["peerurls"], "former": ["ed9f7ad3c323a027"],
	"drained": true, "trafficShifted": true, "mayReturn": true,
	"claimed": "2030-01-01T00:00:00Z", "annotated": "2030-01-01T00:00:00Z", "wait": {"since": "2030-01-01T00:00:00Z"}
}], "suspects": [{"member": "ed9f7ad3c323a027", "since": "2030-01-01T00:00:00Z"}]}`

func opensWhole[T plan.Record | plan.State | plan.Plan](path string) func(*testing.T) {
	return func(t *testing.T) {
		stored, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		again, err := json.Marshal(decoded[T](t, string(stored)))
		if err != nil {
			t.Fatal(err)
		}
		// Apart from the record and the version, all must come out as it went in.
		want, got := decoded[map[string]any](t, string(stored)), decoded[map[string]any](t, string(again))
		if record := decoded[map[string]any](t, migrated); want["record"] == nil {
			want = record
		} else {
			want["record"], want["version"] = record, got["version"]
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
		for _, other := range []string{`{}`, `{"version":3}`} {
			if err := json.Unmarshal([]byte(other), new(T)); err == nil || !strings.Contains(err.Error(), "format version") {
				t.Errorf("%s gave %v", other, err)
			}
		}
	}
}

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestVersion1FlagsBecomeAPhase(t *testing.T) {
	const claimed = `"claimed": "2030-01-01T00:00:00Z"`
	for flags, want := range map[string]plan.Phase{
		`"drained": true`:               plan.Preparing,
		claimed:                         plan.Claimed,
		claimed + `, "aborted": true`:   plan.CalledOff,
		claimed + `, "gone": true`:      plan.MemberGone,
		`"gone": true`:                  plan.MemberGone,
		`"gone": true, "stopped": true`: plan.HostOff,
	} {
		record := decoded[plan.Record](t, `{"version": 1, "removals": [{"host": "cp-1", `+flags+`}]}`)
		if op := record.Operations[0]; op.Kind != plan.Removal || op.Phase != want {
			t.Errorf("%s gave %+v", flags, op)
		}
	}
}

func TestOnlyVersion1MeantLiveByNoLabel(t *testing.T) {
	for text, want := range map[string]plan.Evidence{`{"version": 1}`: plan.Live, `{"version": 2}`: ""} {
		if got := decoded[plan.State](t, text).Evidence; got != want {
			t.Errorf("%s gave %q", text, got)
		}
	}
}

func TestMemberIDsAreHex(t *testing.T) {
	for text, want := range map[string]plan.MemberID{"ED9F7AD3C323A027": 17122539358216495143, "0x1f": 31, "5d1c0a7e9b3f2c4": 0x5d1c0a7e9b3f2c4} {
		if got, err := plan.ParseMemberID(text); got != want || err != nil {
			t.Errorf("%s gave %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "0", "-1", "cp-1", "17122539358216495143", "1.7e19"} {
		if _, err := plan.ParseMemberID(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestInvalidStateIsAnError(t *testing.T) {
	for want, spoil := range map[string]func(*plan.State){
		"listed twice":   func(s *plan.State) { s.Etcd.Members[1].ID = 1 },
		"has no ID":      func(s *plan.State) { s.Etcd.Members[1].ID = 0 },
		"unknown role":   func(s *plan.State) { s.Etcd.Members[1].Role = "witness" },
		"with no host":   func(s *plan.State) { s.Etcd.Members[1].PeerURLs = []string{"::"} },
		"the limit is":   func(s *plan.State) { s.Etcd.Members = make([]plan.Member, plan.MaxMembers+1) },
		"two hosts":      func(s *plan.State) { s.Hosts[1].Name = "CP-1" },
		"has no name":    func(s *plan.State) { s.Hosts[1].Name = "" },
		"life stage":     func(s *plan.State) { s.Hosts[1].Life = "undead" },
		"kind of eviden": func(s *plan.State) { s.Evidence = "hearsay" },
		"names nothing":  func(s *plan.State) { s.Record.Operations = []plan.Operation{{Kind: plan.Removal, Phase: plan.Claimed}} },
		"unknown kind":   func(s *plan.State) { s.Record.Operations = []plan.Operation{{Host: "cp-1", Phase: plan.Claimed}} },
		"unknown phase":  func(s *plan.State) { s.Record.Operations = []plan.Operation{{Host: "cp-1", Kind: plan.Removal}} },
	} {
		state := cluster(3, 0)
		spoil(&state)
		if _, err := plan.Remove(state, plan.Request{Host: "cp-3"}, plan.Policy{}); !errors.Is(err, plan.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error about %q, got %v", want, err)
		}
	}
}

func TestZeroStatePermitsNothing(t *testing.T) {
	p, err := plan.Remove(plan.State{}, plan.Request{Member: 1}, plan.Policy{})
	if err != nil || p.Verdict != plan.Wait || p.HostMayStop || len(p.Steps) > 0 {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestImportsOnlyPureStandardLibrary(t *testing.T) {
	const internal = "github.com/offramp/offramp/internal/"
	for _, dir := range []string{".", "../internal/address", "../internal/words"} {
		pkg, err := build.ImportDir(dir, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range pkg.Imports {
			own := path == internal+"address" || path == internal+"words"
			if !own && strings.Contains(path, ".") || path == "os" || path == "net" || path == "io" {
				t.Errorf("%s imports %s", dir, path)
			}
		}
	}
}

func TestEveryRuleIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../docs/safety.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range plan.RuleNames() {
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("docs/safety.md lacks the rule %s", name)
		}
	}
}

func TestEveryReasonIsDocumented(t *testing.T) {
	names := func(path, pattern string) map[string]bool {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		found := map[string]bool{}
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
			found[m[1]] = true
		}
		return found
	}
	if diff := cmp.Diff(names("reason.go", `Reason = "(\w+)"`), names("../docs/reasons.md", "(?m)^\\| `(\\w+)` \\|")); diff != "" {
		t.Errorf("reason.go (-) and docs/reasons.md (+) differ:\n%s", diff)
	}
}
