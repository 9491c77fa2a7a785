package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	humanise "k8s.io/apimachinery/pkg/util/duration"

	"github.com/offramp/offramp/internal/saved"
	"github.com/offramp/offramp/plan"
)

func (a *app) bindFrom(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&a.from, "from", nil, "work from the etcdctl and kubectl output saved in this `path`: a file, a folder or -; repeatable")
}

// load reads --from, and starts the screen that shows it.
func (a *app) load(ctx context.Context, target string) (*saved.Files, *view, error) {
	var live string
	a.conn.flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed && strings.HasPrefix(f.Name, "etcd-") {
			live = f.Name
		}
	})
	if live != "" {
		return nil, nil, usagef("--from works without a cluster, so it takes no --%s", live)
	}
	files, err := a.readFrom(ctx)
	if err != nil {
		return nil, nil, usage(err)
	}
	state, err := files.State(a.conn.detect, target)
	if err != nil {
		return nil, nil, usage(err)
	}
	if a.conn.nodesOnly {
		if err := checkNodesOnly(state.Traits); err != nil {
			return nil, nil, err
		}
		if len(state.Etcd.Members) > 0 || state.Etcd.Problem != "" {
			return nil, nil, usagef("--nodes-only would set aside what the files show of etcd, or how they disagree; leave it out")
		}
		state.Evidence = plan.NodesOnly
	}
	v, err := newView(&state, "saved files"+age(time.Since(files.Oldest)))
	if err != nil {
		return nil, nil, err
	}
	v.ignored = files.Ignored
	if files.Contents().NodeRows {
		v.notChecked = append(v.notChecked, "what a table of Nodes leaves out: removal annotations, finalizers and Machines")
	}
	return files, v, nil
}

// readFrom gives up on Ctrl-C, which a read from a terminal or a pipe would outlast.
func (a *app) readFrom(ctx context.Context) (*saved.Files, error) {
	var files *saved.Files
	done := make(chan error, 1)
	go func() {
		var err error
		files, err = saved.Read(a.from, a.stdin)
		done <- err
	}()
	select {
	case err := <-done:
		return files, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// age leaves unsaid that of files which have only just been saved.
func age(d time.Duration) string {
	if d < 5*time.Minute {
		return ""
	}
	return ", " + humanise.HumanDuration(d) + " old"
}

func newView(state *plan.State, caption ...string) (*view, error) {
	matches, err := plan.Matches(*state)
	return &view{state: state, matches: matches, caption: caption, notChecked: gaps(state)}, err
}
