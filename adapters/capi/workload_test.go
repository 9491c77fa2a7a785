package capi

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/internal/testing/pki"
	"github.com/offramp/offramp/membership"
)

func TestWorkloadFollowsItsSecrets(t *testing.T) {
	ca, err := pki.NewCA("etcd")
	if err != nil {
		t.Fatal(err)
	}
	stored, writes := map[string]*corev1.Secret{}, 0
	write := func(name string, data map[string][]byte) {
		writes++
		stored[name] = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(writes)}, Data: data}
	}
	kubeconfig := map[string][]byte{"value": []byte(`{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]}`)}
	w := &Workload{Name: "edge", Adapter: k3s.New(), Store: RecordStore(fake.NewClientset().CoordinationV1().Leases("fleet"), &metav1.ObjectMeta{Name: "edge"})}
	w.Secrets = func(_ context.Context, name string) (*corev1.Secret, error) {
		if stored[name] == nil {
			return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
		}
		return stored[name], nil
	}
	defer w.Close()

	var last *membership.Remover
	expect := func(when string, reconnects bool) {
		t.Helper()
		w.checked = time.Now().Add(-recheckSecrets)
		got, err := w.Remover(t.Context())
		if err != nil || (got != last) != reconnects || got.Etcd == nil {
			t.Fatalf("%s: got %+v, %v; want reconnects=%v", when, got, err, reconnects)
		}
		last = got
	}

	if _, err := w.Remover(t.Context()); !apierrors.IsNotFound(err) {
		t.Fatalf("with no kubeconfig: %v", err)
	}
	write("edge-kubeconfig", kubeconfig)
	write("edge-etcd", map[string][]byte{"tls.crt": []byte("damaged")})
	if _, err := w.Remover(t.Context()); !errors.As(err, &unserved{}) {
		t.Fatalf("with a damaged CA: %v", err)
	}
	write("edge-etcd", map[string][]byte{"tls.crt": ca.Cert, "tls.key": ca.Key})
	expect("once there is one", true)
	expect("with no change", false)
	write("edge-kubeconfig", kubeconfig)
	expect("after a rotation", true)
	delete(stored, "edge-etcd")
	expect("when a Secret cannot be read", false)
}
