package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/plan"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show etcd's members beside the Nodes, their health, and what is left over",
		Long: `Show etcd's members beside the Nodes, how each was matched, how many failures the
cluster can take, and anything left over. It changes nothing, and with the API server
down it reports from etcd alone. Its JSON can be read back with --from.`,
		Example: a.examples(`offramp status
offramp status --etcd-cacert ca.crt --etcd-cert client.crt --etcd-key client.key
offramp status --from members.txt --from health.txt --from nodes.yaml
offramp status -o json > state.json`),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.action(func(ctx context.Context, _ []string) error { return a.status(ctx) }),
	}
	a.bindFrom(cmd)
	return cmd
}

func (a *app) status(ctx context.Context) error {
	v, err := a.glance(ctx)
	if err != nil {
		return err
	}
	r, err := plan.Audit(*v.state, a.policy)
	if err != nil {
		return err
	}
	v.Plan = r.Plan()
	v.Evidence = v.state.Evidence
	a.advise(v, v.state.Distro)
	a.finish(v)
	a.result = fields{versioned{plan.FormatVersion}, r, v.notes(), struct {
		State *plan.State `json:"state"`
	}{v.state}}
	return nil
}

func (a *app) glance(ctx context.Context) (*view, error) {
	if len(a.from) > 0 {
		_, v, err := a.load(ctx, "")
		return v, err
	}
	s, err := a.open(ctx, glance, drain.Options{})
	if err != nil {
		return nil, err
	}
	defer s.close()
	var state plan.State
	var unread []string
	err = s.withEtcd(ctx, func() (err error) {
		state, unread, err = s.Glance(ctx, s.patience)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.complete(&state)
	if s.Cluster == nil {
		state.HostsProblem = errNoKubeconfig.Error()
	} else if strings.HasSuffix(state.HostsProblem, "within "+s.patience.String()) {
		state.HostsProblem += allowLonger
	}
	v, err := newView(&state, "live")
	v.notChecked = append(v.notChecked, unread...)
	return v, err
}

const allowLonger = " (--request-timeout allows longer)"
