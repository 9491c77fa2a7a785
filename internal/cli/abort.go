package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/drain"
)

func (a *app) abortCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "abort NODE | --member HEXID",
		Short: "Call a removal off, and say what cannot be undone",
		Long: `Withdraw a removal annotation, start what offramp stopped on the host, uncordon a Node that
it cordoned, and forget the removal. Evicted pods do not come back, and neither does a
removed member. Stop any offramp remove that is still running first.`,
		Example:           a.examples("offramp abort cp-1"),
		Args:              t.args(""),
		ValidArgsFunction: a.completeNodes(true),
		RunE: a.action(func(ctx context.Context, _ []string) error {
			s, err := a.open(ctx, act, drain.Options{})
			if err != nil {
				return err
			}
			defer s.close()
			s.Progress = a.newProgress().plan
			s.host.allowPods()
			if err := s.useHost(&t.request); err != nil {
				return err
			}
			if s.lacksEtcd() {
				// An abort can do without etcd, and says so below.
				_ = s.withEtcd(ctx, func() error { _, err := s.Observe(ctx); return err })
			}
			p, err := s.Abort(ctx, t.request)
			if err != nil {
				return err
			}
			v := &view{Plan: p}
			if s.lacksEtcd() {
				v.notChecked = []string{"whether its member is still there (there is no way to reach etcd)"}
			}
			a.finish(v)
			return nil
		}),
	}
	t.bindMember(cmd.Flags())
	return cmd
}
