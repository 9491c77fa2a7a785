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
		Long: `Withdraw a removal annotation, uncordon a Node that offramp cordoned, and forget the
removal. Evicted pods do not come back, and neither does a removed member. Stop any
offramp remove that is still running first.`,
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
