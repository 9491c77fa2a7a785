package saved

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/plan"
)

func addSamples(f *testing.F, add func(text string)) {
	err := fs.WalkDir(os.DirFS("testdata"), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(path, "fuzz/") {
			if text := sample(f, path); len(text) < 10_000 {
				add(text)
			}
		}
		return err
	})
	if err != nil {
		f.Fatal(err)
	}
	add(nodeTable)
	add(indentedJSON(f, sample(f, "kubeadm/1-healthy/kubeadm-config.yaml")))
}

// FuzzRead holds that any text is refused, or gives a state that the planner can
// judge and in which health comes only from a health check.
func FuzzRead(f *testing.F) {
	addSamples(f, func(text string) { f.Add(text) })
	f.Fuzz(func(t *testing.T, text string) {
		state, err := parse(text)
		if err != nil {
			return
		}
		if _, err := plan.Audit(state, plan.Policy{}); err != nil && !errors.Is(err, plan.ErrInvalid) {
			t.Fatal(err)
		}
		clean, _ := readText(strings.NewReader(text), 0, MaxBytes)
		if state.Etcd.Linearizable && !strings.Contains(strings.ToLower(string(clean)), "health") && !strings.Contains(string(clean), "hostsKnown") {
			t.Errorf("a quorum from no health check: %+v", state.Etcd)
		}
	})
}

// FuzzOrder holds that the order of files never changes what is said of etcd.
func FuzzOrder(f *testing.F) {
	list := sample(f, "etcdctl/healthy/member-list.json")
	addSamples(f, func(text string) { f.Add(list, text) })
	f.Fuzz(func(t *testing.T, a, b string) {
		one, errOne := parse(a, b)
		other, errOther := parse(b, a)
		if errOne != nil || errOther != nil {
			return
		}
		if diff := cmp.Diff(one.Etcd, other.Etcd); diff != "" {
			t.Error(diff)
		}
	})
}

// FuzzJSONIndex holds that decodeJSON finds the end of any valid value, and survives the rest.
func FuzzJSONIndex(f *testing.F) {
	f.Add(indentedJSON(f, sample(f, "kubeadm/1-healthy/leases.yaml")))
	f.Add(`{"items":[{"kind":"Pod","metadata":{"name":"a\"}\\","labels":null},"spec":null},1,[]],"kind":"List"}`)
	f.Fuzz(func(t *testing.T, text string) {
		if text = strings.TrimSpace(text); text == "" || !strings.Contains("{[", text[:1]) || strings.Contains(text, "\r") {
			return
		}
		v, err := decodeJSON([]byte(text + "$ "))
		if stdjson.Valid([]byte(text)) && (err != nil || string(v.raw) != text) {
			t.Errorf("got %q, %v", v.raw, err)
		}
	})
}

// FuzzYAMLIndex holds that cutting a list at its items, and those at their headers,
// changes nothing of what the YAML library reads.
func FuzzYAMLIndex(f *testing.F) {
	f.Add(sample(f, "kubeadm/1-healthy/kubeadm-config.yaml"))
	f.Add(strings.Split(sample(f, "kubeadm/1-healthy/leases.yaml"), "\n- ")[4])
	f.Add("apiVersion: v1\nkind: Pod\nmetadata:\n  labels:\n    a: \"b\"\n  name: p\n  namespace: ns\nspec:\n  containers:\n  - name: c\n  nodeName: cp-1\n")
	f.Fuzz(func(t *testing.T, text string) {
		// As kubectl would print it.
		data, err := yaml.YAMLToJSON([]byte(text))
		if err != nil || data[0] != '{' {
			return
		}
		printed, err := yaml.JSONToYAML(fmt.Appendf(nil, "[%s,%[1]s]", data))
		var h struct {
			Kind     string `json:"kind"`
			Metadata struct {
				Name      string            `json:"name"`
				Namespace string            `json:"namespace"`
				Labels    map[string]string `json:"labels"`
			} `json:"metadata"`
		}
		if err != nil || json.Unmarshal(data, &h) != nil || h.Metadata.Name == "" {
			return
		}
		items := slices.Collect(yamlItems(printed))
		if len(items) != 2 {
			t.Fatalf("got %d items from\n%s", len(items), printed)
		}
		got, err := yamlObject(items[1])
		if err != nil {
			return // The object is refused, which is no misreading.
		}
		want := h.Metadata
		if string(got.kind) != h.Kind || got.name != want.Name || got.namespace != want.Namespace || !maps.Equal(got.labels, want.Labels) {
			t.Errorf("got %+v, want %+v from\n%s", got, h, printed)
		}
	})
}
