package saved

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// kind is a kind of Kubernetes object that is of use.
type kind string

const (
	kindNode       kind = "Node"
	kindPod        kind = "Pod"
	kindConfigMap  kind = "ConfigMap"
	kindClaim      kind = "PersistentVolumeClaim"
	kindVolume     kind = "PersistentVolume"
	kindBudget     kind = "PodDisruptionBudget"
	kindAttachment kind = "VolumeAttachment"
	kindLease      kind = "Lease"
	kindMachine    kind = "Machine"
	kindSlice      kind = "EndpointSlice"
)

// groups tells these kinds from their namesakes, such as Longhorn's Node.
var groups = map[kind]string{
	kindNode: "", kindPod: "", kindConfigMap: "", kindClaim: "", kindVolume: "",
	kindBudget:     "policy",
	kindAttachment: "storage.k8s.io",
	kindLease:      "coordination.k8s.io",
	kindMachine:    "cluster.x-k8s.io",
	kindSlice:      "discovery.k8s.io",
}

// header is all that is read of an object that turns out not to be needed.
type header struct {
	APIVersion string `json:"apiVersion" yaml:"apiVersion"`
	Kind       string
	Metadata   struct {
		Name, Namespace string
		Labels          map[string]string
	}
}

// object is a Kubernetes object that has been found but not decoded.
type object struct {
	apiVersion      string
	kind            kind
	namespace, name string
	labels          map[string]string

	source *scanner
	raw    []byte
	yaml   bool
	// row is set for a Node from a table, which says less than the object would.
	row *corev1.Node
}

func (h *header) object(raw []byte) *object {
	return &object{
		apiVersion: h.APIVersion, kind: kind(h.Kind), namespace: h.Metadata.Namespace, name: h.Metadata.Name,
		labels: h.Metadata.Labels, raw: raw,
	}
}

func (s *scanner) addObjects(pos int, list header, items []*object) error {
	s.recognised = s.recognised || len(items) == 0 // An empty list does not say of what.
	for _, o := range items {
		// The API's own lists, such as NodeList, leave the kind out of their items.
		o.kind = cmp.Or(o.kind, kind(strings.TrimSuffix(list.Kind, "List")))
		o.apiVersion, o.source = cmp.Or(o.apiVersion, list.APIVersion), s
		group := o.apiVersion[:max(strings.IndexByte(o.apiVersion, '/'), 0)]
		want, known := groups[o.kind]
		useful := known && group == want
		if o.kind == "" || useful && o.name == "" {
			return s.truncated(pos, "an object in kubectl's output")
		}
		if useful {
			s.into.objects = append(s.into.objects, o)
			s.recognised = true
		}
	}
	return nil
}

func (o *object) unreadable(err error) error {
	return fmt.Errorf("%s: %s %q is damaged: %s", o.source.file, o.kind, o.name, cause(err))
}

// cause describes a decoder's error, whose own words could quote a secret.
func cause(err error) string {
	var mistyped *json.UnmarshalTypeError
	switch {
	case errors.As(err, &mistyped):
		return "the field " + mistyped.Field + " has the wrong type"
	case errors.As(err, new(*time.ParseError)):
		return "a time is not in the form 2006-01-02T15:04:05Z"
	}
	return "its syntax, its version or one of its values is not valid"
}

func unmarshal[T any](o *object, into *T) error {
	data := o.raw
	if o.yaml {
		var err error
		if data, err = yaml.YAMLToJSON(asDocument(o.raw)); err != nil {
			return err
		}
	}
	return json.Unmarshal(data, into)
}

// pointer is a pointer to a Kubernetes object.
type pointer[T any] interface {
	*T
	metav1.Object
}

func (f *Files) find(k kind, wanted func(*object) bool) []*object {
	var found []*object
	for _, o := range f.objects {
		if o.kind == k && (wanted == nil || wanted(o)) {
			found = append(found, o)
		}
	}
	return found
}

func decodeEach[T any](objects []*object, decode func(*object, *T) error) ([]T, error) {
	values, errs := make([]T, len(objects)), make([]error, len(objects))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, o := range objects {
		group.Go(func() error {
			errs[i] = decode(o, &values[i])
			return errs[i]
		})
	}
	if group.Wait() != nil {
		i := slices.IndexFunc(errs, func(err error) bool { return err != nil })
		return nil, objects[i].unreadable(errs[i])
	}
	return values, nil
}

// load decodes the wanted objects of a kind.
func load[T any, P pointer[T]](f *Files, k kind, wanted func(*object) bool) ([]T, error) {
	values, err := decodeEach(f.find(k, wanted), unmarshal[T])
	return latest[T, P](values), err
}

// latest keeps the newest copy of each object, in order of name.
func latest[T any, P pointer[T]](values []T) []T {
	version := func(value *T) uint64 {
		n, _ := strconv.ParseUint(P(value).GetResourceVersion(), 10, 64)
		return n
	}
	newest := map[string]*T{}
	for i := range values {
		value := &values[i]
		key := P(value).GetNamespace() + "/" + P(value).GetName()
		if known, ok := newest[key]; !ok || version(value) > version(known) {
			newest[key] = value
		}
	}
	var kept []T
	for _, key := range slices.Sorted(maps.Keys(newest)) {
		kept = append(kept, *newest[key])
	}
	return kept
}
