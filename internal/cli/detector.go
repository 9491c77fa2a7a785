package cli

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// detector is an adapter that learns the distro from the first Nodes that it is shown.
// So etcd can be probed while the API server has yet to answer, or never does.
type detector struct {
	detect func([]corev1.Node) (membership.Adapter, error)

	mu      sync.Mutex
	adapter membership.Adapter
}

func (d *detector) current() membership.Adapter {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.adapter
}

func (d *detector) learn(nodes []corev1.Node) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.adapter.Name() != "" {
		return nil
	}
	adapter, err := d.detect(nodes)
	if err == nil {
		d.adapter = adapter
	}
	return err
}

func (d *detector) Name() string                      { return d.current().Name() }
func (d *detector) Traits() plan.Traits               { return d.current().Traits() }
func (d *detector) Recognises(node *corev1.Node) bool { return d.current().Recognises(node) }

// Reads are kubeadm's until the distro is known, which cover the others'.
func (d *detector) Reads() membership.Reads { return d.current().Reads() }

func (d *detector) Describe(objects membership.Objects) (membership.Description, error) {
	if err := d.learn(objects.Nodes); err != nil {
		return membership.Description{}, err
	}
	return d.current().Describe(objects)
}

// Request is called only when the traits say that members are removed by request.
func (d *detector) Request() membership.Annotations {
	return d.current().(membership.Requester).Request()
}

// Withdraw has nothing to take back where there are no requests.
func (d *detector) Withdraw() membership.Annotations {
	if requester, ok := d.current().(membership.Requester); ok {
		return requester.Withdraw()
	}
	return membership.Annotations{}
}

// KeepName is called only for a Node that carries a request or an acknowledgement.
func (d *detector) KeepName(member string) membership.Annotations {
	return d.current().(membership.Tidier).KeepName(member)
}

func (d *detector) Forget(node *corev1.Node) (types.NamespacedName, func(*corev1.ConfigMap) bool) {
	if tidier, ok := d.current().(membership.Tidier); ok {
		return tidier.Forget(node)
	}
	return types.NamespacedName{}, nil
}
