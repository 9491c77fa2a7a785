package etcdtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/offramp/offramp/plan"
)

// WriterOptions describe a [Writer].
type WriterOptions struct {
	// Rate is the number of writes begun each second. The default is 100.
	Rate int
	// Timeout limits each write. The default is one second.
	Timeout time.Duration
	// Via is the voter to write to. By default the connected voters take turns.
	Via plan.MemberID
}

// Writer puts a new key at a steady rate, as an API server would. Writes overlap, so
// one that hangs does not hold up the next, and none is retried.
type Writer struct {
	cluster *Cluster
	options WriterOptions
	prefix  string
	stop    context.CancelFunc
	running sync.WaitGroup

	mu           sync.Mutex
	acknowledged []string
	writes       Writes
	lastAck      time.Time
	stopped      bool
}

// Writes is what a [Writer] has seen.
type Writes struct {
	// Acknowledged and Failed count the writes that have ended. A failed write may
	// still have been applied.
	Acknowledged, Failed int
	// LongestGap is the longest time that the writer ran without an acknowledgement.
	// It is never much less than the time between two writes.
	LongestGap time.Duration
}

// StartWriter writes until [Writer.Stop].
func (c *Cluster) StartWriter(options WriterOptions) *Writer {
	options.Rate = cmp.Or(max(options.Rate, 0), 100)
	options.Timeout = cmp.Or(options.Timeout, time.Second)
	c.refresh()
	ctx, stop := context.WithCancel(context.Background())
	w := &Writer{cluster: c, options: options, prefix: "/etcdtest/" + rand.Text() + "/", stop: stop, lastAck: time.Now()}
	w.running.Add(1)
	go func() {
		defer w.running.Done()
		tick := time.NewTicker(max(time.Second/time.Duration(options.Rate), time.Microsecond))
		defer tick.Stop()
		for n := 0; ; n++ {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
				w.running.Add(1)
				go w.write(n)
			}
		}
	}()
	return w
}

func (w *Writer) write(n int) {
	defer w.running.Done()
	ctx, cancel := context.WithTimeout(context.Background(), w.options.Timeout)
	defer cancel()
	voters := slices.DeleteFunc(w.cluster.servingVoters(), func(v voter) bool {
		if w.options.Via != 0 {
			return v.ID != w.options.Via
		}
		return v.Health != plan.Healthy
	})
	key, err := fmt.Sprint(w.prefix, n), errNoVoter
	if len(voters) > 0 {
		err = put(ctx, voters[n%len(voters)].conn, key, key)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.writes.Failed++
		return
	}
	w.acknowledged = append(w.acknowledged, key)
	w.writes.Acknowledged++
	w.extendGap()
	w.lastAck = time.Now()
}

func (w *Writer) extendGap() {
	if !w.stopped {
		w.writes.LongestGap = max(w.writes.LongestGap, time.Since(w.lastAck))
	}
}

// Writes reports on the writes so far. A gap that is still open counts.
func (w *Writer) Writes() Writes {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.extendGap()
	return w.writes
}

// Stop waits for the writes under way, and reports. It may be called twice.
func (w *Writer) Stop() Writes {
	w.mu.Lock()
	w.extendGap()
	w.stopped = true
	w.mu.Unlock()
	w.stop()
	w.running.Wait()
	return w.Writes()
}

// Verify reads back every write acknowledged so far, and returns an error if any is
// missing or changed. It needs a quorum.
func (w *Writer) Verify(ctx context.Context) error {
	w.mu.Lock()
	keys := slices.Clone(w.acknowledged)
	w.mu.Unlock()

	stored := map[string]string{}
	err := w.cluster.call(ctx, 0, func(conn *grpc.ClientConn) error {
		for from := w.prefix; ; {
			page, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(from), RangeEnd: []byte(w.prefix + "\xff"), Limit: 10_000})
			for _, kv := range page.GetKvs() {
				stored[string(kv.Key)] = string(kv.Value)
				from = string(kv.Key) + "\x00"
			}
			if !page.GetMore() {
				return err
			}
		}
	})
	if err != nil {
		return fmt.Errorf("reading the writes back: %w", err)
	}
	if lost := slices.DeleteFunc(keys, func(key string) bool { return stored[key] == key }); len(lost) > 0 {
		return fmt.Errorf("%d acknowledged writes are lost: %q", len(lost), lost[:min(len(lost), 3)])
	}
	return nil
}
