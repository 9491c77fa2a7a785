package cli

import (
	"context"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/offramp/offramp/internal/words"
	"github.com/offramp/offramp/membership"
)

// nodeNames lists the cluster's Nodes, or only its servers.
func (a *app) nodeNames(ctx context.Context, servers bool) ([]string, error) {
	config, err := a.conn.restConfig()
	if err != nil {
		return nil, err
	}
	api, err := membership.Connect(config)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	var nodes []corev1.Node
	if servers {
		nodes, err = membership.ControlPlaneNodes(ctx, api)
	} else {
		nodes, err = api.Nodes(ctx, metav1.ListOptions{})
	}
	names := make([]string, len(nodes))
	for i := range nodes {
		names[i] = nodes[i].Name
	}
	return names, err
}

func (a *app) completeNodes(servers bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) (completions []string, _ cobra.ShellCompDirective) {
		if len(args) > 0 || len(a.from) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		klog.SetLogger(logr.Discard())
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		names, _ := a.nodeNames(ctx, servers) // A shell has nowhere to show an error.
		for _, name := range names {
			if strings.HasPrefix(name, prefix) && quote(name) == name {
				completions = append(completions, name)
			}
		}
		return completions, cobra.ShellCompDirectiveNoFileComp
	}
}

// unknownNode is the error for a Node that does not exist, with the nearest names.
func (a *app) unknownNode(ctx context.Context, name string) error {
	names, _ := a.nodeNames(ctx, false) // The error stands without them.
	if nearest := words.Nearest(name, names); len(nearest) > 0 {
		return usagef("no Node is named %q; the nearest names are %s", name, strings.Join(nearest, ", "))
	}
	return usagef("no Node is named %q", name)
}
