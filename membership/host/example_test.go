package host_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/membership/host"
)

// A shell that is not on the Node's host is given nothing to do.
func ExampleReadFiles() {
	node := &corev1.Node{}
	node.Status.NodeInfo.MachineID, node.Status.NodeInfo.BootID = "some other machine's", "some other boot's"

	// In place of host.Local: host.Prefix(`ssh "root@$OFFRAMP_ADDRESS"`), or what host.NewPod returns.
	_, err := host.ReadFiles(context.Background(), host.Local, node, "/etc/kubernetes/pki/etcd/ca.crt")
	fmt.Println(err)
	// Output: it is the wrong host: its machine ID is not the Node's
}
