//go:build e2e

package portforward_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/etcd/portforward"
	"github.com/offramp/offramp/plan"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// allowed returns the config of a user who has only these verbs on pods/portforward.
func allowed(t *testing.T, w *capitest.Workload, verbs ...string) *rest.Config {
	name, rbac := strings.Join(verbs, "-"), w.Client.RbacV1()
	_, err := rbac.Roles("kube-system").Create(t.Context(), &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods/portforward"}, Verbs: verbs}},
	}, metav1.CreateOptions{})
	if err == nil {
		_, err = rbac.RoleBindings("kube-system").Create(t.Context(), &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: name}},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
	config := rest.CopyConfig(w.Config)
	config.Impersonate.UserName = name
	return config
}

func TestThroughARealAPIServer(t *testing.T) {
	w := capitest.NewWorkload(t, capitest.Kubeadm)
	var hosts []plan.Host
	for _, s := range w.Servers() {
		hosts = append(hosts, plan.Host{Name: s.Name, NodeName: s.Name, Node: &plan.Node{}, Addresses: []string{s.Address}, Etcd: true})
	}
	// A WebSocket is opened with GET, so a user who may only create falls back to SPDY.
	users := map[string]*rest.Config{http.MethodGet: allowed(t, w, "get", "create"), http.MethodPost: allowed(t, w, "create")}

	expect := func(cp3 plan.Health) {
		t.Helper()
		for method, user := range users {
			var switched sync.Map
			config := rest.CopyConfig(user)
			config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(r *http.Request) (*http.Response, error) {
					response, err := next.RoundTrip(r)
					if err == nil && response.StatusCode == http.StatusSwitchingProtocols {
						switched.Store(r.Method, true)
					}
					return response, err
				})
			})
			tunnel, err := portforward.New(config, portforward.Target{})
			if err != nil {
				t.Fatal(err)
			}
			client, err := etcd.New(etcd.Config{Tunnel: tunnel, TLS: w.Etcd.TLS()})
			if err != nil {
				t.Fatal(err)
			}
			kubetest.Eventually(t, func() error {
				seen := client.Observe(t.Context(), etcd.Hints{Hosts: func() []plan.Host { return hosts }})
				slices.SortFunc(seen.Members, func(a, b plan.Member) int { return strings.Compare(a.Name, b.Name) })
				if !slices.EqualFunc(seen.Members, []plan.Health{plan.Healthy, plan.Healthy, cp3}, func(m plan.Member, want plan.Health) bool { return m.Health == want }) {
					return fmt.Errorf("with %s, want cp-3 %q, got %+v", method, cp3, seen)
				}
				return nil
			})
			if _, ok := switched.Load(method); !ok {
				t.Errorf("no tunnel was opened with %s", method)
			}
			_ = client.Close()
			kubetest.Eventually(t, func() error {
				if open := w.Kubelets.Open(); open > 0 {
					return fmt.Errorf("the kubelets still have %d sessions", open)
				}
				return nil
			})
		}
	}

	w.Lead("cp-1")
	expect(plan.Healthy)

	m, _ := w.Member("cp-3")
	w.Etcd.Kill(m.ID)
	expect(plan.Unreachable)

	// Now it is the kubelet that refuses connections, which proves nothing of etcd.
	w.TurnOff("cp-3")
	expect(plan.Unknown)
}
