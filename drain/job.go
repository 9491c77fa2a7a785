package drain

import (
	"context"
	"reflect"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
)

// job is one call of Pass, Run or Preview. One goroutine owns the view; watches
// and evictions post their news to it.
type job struct {
	*view
	client kubernetes.Interface

	news    chan func()
	running sync.WaitGroup

	inFlight int
	// quickest is the shortest time that a write has taken.
	quickest time.Duration

	podVersion, budgetVersion string
	// listedBeforeCordon means that a pod may have been bound since the list.
	listedBeforeCordon bool
	// watching means that Run has started its watches.
	watching bool
	// endUnsaved says that the Node may not yet record when eviction ended.
	endUnsaved bool
	// told is the last report given to Progress.
	told Report
}

func (d *Drainer) newJob(target Target, m mode) *job {
	return &job{view: newView(d.settings, target, m), client: d.client, news: make(chan func(), 256)}
}

func (j *job) spawn(f func()) {
	j.running.Add(1)
	go func() {
		defer j.running.Done()
		f()
	}()
}

// post hands a change to the goroutine that owns the view. Results after ctx has
// ended are only cancellation errors, and are dropped.
func (j *job) post(ctx context.Context, apply func()) {
	if ctx.Err() != nil {
		return
	}
	select {
	case j.news <- apply:
	case <-ctx.Done():
	}
}

func (j *job) run(ctx context.Context) (Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer j.running.Wait()
	defer cancel()

	if err := j.load(ctx); err != nil {
		return Report{Node: j.target.Node}, err
	}
	if err := j.adoptRecord(time.Now()); err != nil {
		return Report{Node: j.target.Node}, err
	}
	if j.mode == lookOnly {
		return j.preview(ctx)
	}
	report, err := j.loop(ctx)
	if err == nil {
		j.tell(report)
	} else if report.State == Done {
		// The step that failed could have shown more to wait for, so Done is not proven.
		report.State = ""
	}
	return report, err
}

func (j *job) reportNow() Report {
	now := time.Now()
	return j.report(j.survey(now), now)
}

// tell calls Progress if the report has changed.
func (j *job) tell(report Report) {
	if j.Progress != nil && !reflect.DeepEqual(report, j.told) {
		j.told = report
		j.Progress(report)
	}
}
