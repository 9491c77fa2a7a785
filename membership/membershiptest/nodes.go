package membershiptest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

var nodeResource = schema.GroupResource{Resource: "nodes"}

// apiError says why the Kubernetes API would not serve a request now.
func (c *Cluster) apiError(members []plan.Member, write bool) error {
	if !hasQuorum(members) || !slices.ContainsFunc(c.hosts, func(h *host) bool { return servesAPI(h, members) }) {
		return apierrors.NewServiceUnavailable("no API server can reach its datastore")
	}
	if write && c.alarmed {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		alarms, err := c.etcd.Alarms(ctx)
		if c.alarmed = err != nil || len(alarms) > 0; c.alarmed {
			return apierrors.NewInternalError(errors.New("etcd refuses writes while an alarm is active"))
		}
	}
	return nil
}

// nodeOf returns the host's Node. One of that name may be a later host's.
func (c *Cluster) nodeOf(h *host) *corev1.Node {
	if node := c.nodes[h.name()]; node != nil && c.host(h.name()) == h {
		return node
	}
	return nil
}

// register creates the host's Node, or brings it up to date, as a starting kubelet does.
func (c *Cluster) register(h *host) {
	node := c.nodeOf(h)
	if node == nil {
		node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: h.name(), UID: types.UID(fmt.Sprintf("uid-%d", c.revision)), CreationTimestamp: metav1.NewTime(c.Now().Truncate(time.Second)),
		}}
		if h.machine.APIServer {
			node.Labels = map[string]string{kube.ControlPlaneLabel: ""}
		}
		h.machine.NodeName = h.name()
	}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: h.address}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	node.Status.NodeInfo.BootID = c.bootID(h)
	if d := c.options.Distro; d.Register != nil {
		var memberName string
		if h.member != 0 {
			memberName = d.memberName(h.name(), h.joins)
		}
		d.Register(node, memberName, h.address)
	}
	c.store(node)
}

func (c *Cluster) bootID(h *host) string { return fmt.Sprint("boot-", slices.Index(c.hosts, h)+1) }

// store writes a Node, which goes if it is deleted and nothing holds it.
func (c *Cluster) store(node *corev1.Node) {
	c.revision++
	node.ResourceVersion, c.nodes[node.Name] = strconv.Itoa(c.revision), node
	if node.DeletionTimestamp != nil && len(node.Finalizers) == 0 {
		delete(c.nodes, node.Name)
	}
}

func (c *Cluster) patchNode(by cause, name string, kind types.PatchType, patch []byte) error {
	old := c.nodes[name]
	if old == nil {
		return apierrors.NewNotFound(nodeResource, name)
	}
	node, err := applyPatch(old, kind, patch)
	switch {
	case err != nil || node.UID != old.UID:
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Node"}, name, nil)
	case node.ResourceVersion != old.ResourceVersion:
		return apierrors.NewConflict(nodeResource, name, errors.New("the object has been modified"))
	}
	c.judgeFinalizers(old, node)
	c.blame(name, by)
	c.store(node)
	return nil
}

func applyPatch(node *corev1.Node, kind types.PatchType, patch []byte) (*corev1.Node, error) {
	document, err := json.Marshal(node)
	if err != nil {
		return nil, err
	}
	switch kind {
	case types.MergePatchType:
		document, err = jsonpatch.MergePatch(document, patch)
	case types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(patch); err == nil {
			document, err = operations.Apply(document)
		}
	default:
		err = fmt.Errorf("patches of type %s are not modelled", kind)
	}
	if err != nil {
		return nil, err
	}
	patched := &corev1.Node{}
	return patched, json.Unmarshal(document, patched)
}

func (c *Cluster) deleteNode(by cause, name string, uid types.UID) error {
	node := c.nodes[name]
	switch {
	case node == nil:
		return apierrors.NewNotFound(nodeResource, name)
	case uid != "" && uid != node.UID:
		return apierrors.NewConflict(nodeResource, name, errors.New("the UID differs"))
	case node.DeletionTimestamp == nil:
		node.DeletionTimestamp = &metav1.Time{Time: c.Now().Truncate(time.Second)}
		c.blame(name, by)
		c.store(node)
	}
	return nil
}
