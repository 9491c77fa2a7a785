// Package k3smodel models what k3s and RKE2 do with a Node, as read from their source.
// Neither can be run in the tests, so this stands in for both.
package k3smodel

import (
	"errors"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// Variant is a generation of k3s's member controller.
type Variant int

// The variants, the newest first.
const (
	// ClearsRequest deletes the request when it acknowledges it.
	ClearsRequest Variant = iota
	// KeepsRequest leaves the request, and drops one that etcd refuses for the last voter.
	KeepsRequest
	// RetriesForEver never drops a refused request, and answers a stale acknowledgement with "false".
	RetriesForEver
)

// Variants lists them all.
var Variants = []Variant{ClearsRequest, KeepsRequest, RetriesForEver}

var errNoIdentity = errors.New("the Node does not name its member")

// Controller is the member controller. It has no quorum check of its own.
type Controller struct {
	Program k3sfamily.Program
	Variant Variant
	// Members lists etcd's members, and Remove removes one.
	Members func() []plan.Member
	Remove  func(plan.MemberID) error
}

// Reconcile handles one Node, changing it in place. The caller stores it if it has
// changed, and calls again later after an error.
func (c Controller) Reconcile(node *corev1.Node) (changed bool, err error) {
	_, isEtcd := node.Labels[kube.EtcdLabel]
	if node.DeletionTimestamp != nil {
		return c.finalize(node, isEtcd)
	}
	p, notes := c.Program, node.Annotations
	request, present := notes[p.Remove()]
	if !isEtcd || !present {
		return false, nil
	}
	if ack, acknowledged := notes[p.Removed()]; acknowledged {
		name, named := notes[p.MemberName()]
		switch {
		case !named && c.Variant != RetriesForEver:
			return false, errNoIdentity
		case !named || name == ack:
			return false, nil
		}
		// The server has joined again. The request is lost along with the stale acknowledgement.
		delete(notes, p.Removed())
		if delete(notes, p.Remove()); c.Variant == RetriesForEver {
			notes[p.Remove()] = "false"
		}
		return true, nil
	}
	if !strings.EqualFold(request, "true") {
		return false, nil
	}

	err = c.removePeer(node)
	if errors.Is(err, rpctypes.ErrMemberNotEnoughStarted) && c.Variant != RetriesForEver {
		delete(notes, p.Remove())
		return true, nil
	}
	if err != nil {
		return false, err
	}
	notes[p.Removed()] = notes[p.MemberName()]
	delete(notes, p.MemberName())
	delete(notes, p.MemberAddress())
	if c.Variant == ClearsRequest {
		delete(notes, p.Remove())
	}
	return true, nil
}

// finalize skips the removal on any acknowledgement, even a stale one.
func (c Controller) finalize(node *corev1.Node, isEtcd bool) (changed bool, err error) {
	release := func(finalizer string) {
		before := len(node.Finalizers)
		node.Finalizers = slices.DeleteFunc(node.Finalizers, func(f string) bool { return f == finalizer })
		changed = changed || len(node.Finalizers) < before
	}
	release(k3sfamily.NodeFinalizer)
	skip := node.Annotations[c.Program.Removed()] != "" && (c.Variant != RetriesForEver || node.Annotations[c.Program.Remove()] == "true")
	if isEtcd && !skip && slices.Contains(node.Finalizers, k3sfamily.EtcdFinalizer) {
		if err = c.removePeer(node); err != nil {
			return changed, err
		}
	}
	release(k3sfamily.EtcdFinalizer)
	return changed, nil
}

// removePeer needs both the name and the address to match. No match counts as success.
func (c Controller) removePeer(node *corev1.Node) error {
	name, at := node.Annotations[c.Program.MemberName()], node.Annotations[c.Program.MemberAddress()]
	if name == "" || at == "" {
		return errNoIdentity
	}
	for _, m := range c.Members() {
		if m.Name == name && slices.ContainsFunc(m.PeerURLs, func(u string) bool { return address.Host(u) == at }) {
			return c.Remove(m.ID)
		}
	}
	return nil
}

// StopsEtcd reports whether the Node's own server stops its etcd and API server on
// seeing it. RKE2 does so without waiting for an acknowledgement.
func StopsEtcd(program k3sfamily.Program, node *corev1.Node) bool {
	return program == k3sfamily.RKE2 && (node.Annotations[program.Remove()] == "true" || node.DeletionTimestamp != nil)
}

// Publish makes a Node that of a running etcd server, as the server itself does
// whenever the annotations differ.
func Publish(program k3sfamily.Program, node *corev1.Node, memberName, memberAddress string) {
	metav1.SetMetaDataLabel(&node.ObjectMeta, kube.EtcdLabel, "true")
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, program.MemberName(), memberName)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, program.MemberAddress(), memberAddress)
	for _, finalizer := range []string{k3sfamily.EtcdFinalizer, k3sfamily.NodeFinalizer} {
		if !slices.Contains(node.Finalizers, finalizer) && node.DeletionTimestamp == nil {
			node.Finalizers = append(node.Finalizers, finalizer)
		}
	}
}
