package drain

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
)

const (
	// tick is how often Run reports, and looks at the clock while nothing happens.
	tick = 100 * time.Millisecond
	// passLimit is when a Pass stops sending and leaves the rest to the next.
	passLimit = 10 * time.Second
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
	watching           bool
	// ownTime says that the Node may not yet record when eviction ended.
	ownTime bool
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

// post drops what arrives after ctx has ended, which is only the echo of that.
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
		// Whatever failed was needed to be sure of that.
		report.State = ""
	}
	return report, err
}

// loop is the drain. Pass leaves it when its evictions have been answered; Run
// stays for the watches.
func (j *job) loop(ctx context.Context) (Report, error) {
	began, limit := time.Now(), j.target.ReturnAfter
	if j.mode == onePass {
		limit = passLimit
	}
	var reported time.Time
	timer := time.NewTimer(tick)
	defer timer.Stop()
	for {
		if err := j.prepare(ctx); err != nil {
			return j.reportNow(), err
		}
		if j.node == nil {
			return j.reportNow(), nil
		}
		now := time.Now()
		s := j.survey(now)
		overtime := limit > 0 && now.Sub(began) >= limit
		spacing := !overtime && j.dispatch(ctx, s, now)
		idle := j.inFlight == 0 && !spacing

		if !s.evicting() {
			learnt, err := j.prepareToFinish(ctx, s, now)
			if err != nil {
				return j.reportNow(), err
			}
			if learnt {
				continue
			}
		} else if !j.record.Evicted.IsZero() {
			// A new pod is leaving, and its volumes are owed the whole timeout.
			j.record.Evicted, j.unsaved = time.Time{}, true
			continue
		}
		due := now.Sub(reported) >= tick
		if due || !s.evicting() || idle && j.mode == onePass {
			report := j.report(s, now)
			if report.State == Done || idle && (report.State == Blocked || j.mode == onePass || overtime) {
				return report, nil
			}
			if due {
				reported = now
				j.tell(report)
			}
		}

		if timer.Reset(tick); spacing {
			timer.Reset(stagger / 2)
		}
		select {
		case <-ctx.Done():
			return j.reportNow(), ctx.Err()
		case <-timer.C:
		case apply := <-j.news:
			apply()
			for range len(j.news) {
				(<-j.news)()
			}
		}
	}
}

// prepare makes the view fit to act on: the Node cordoned, the record saved and
// the filters informed, in one round trip or none.
func (j *job) prepare(ctx context.Context) error {
	if j.node == nil {
		return nil
	}
	j.updateRecord()
	reads := j.filterReads()
	if j.unsaved && (j.mode != lookOnly || j.DryRun) {
		// This one does change the view, but none of the others reads it.
		reads = append(reads, func(ctx context.Context) (func(), error) { return func() {}, j.saveRecord(ctx) })
	}
	if len(reads) > 0 {
		if err := j.gather(ctx, reads...); err != nil {
			return err
		}
	}
	if j.mode == untilDone && !j.watching && j.node != nil {
		j.watching, j.holding = true, !j.SkipEviction
		j.startWatches(ctx)
	}
	return nil
}

// prepareToFinish does what is needed only once no pod is waited for. It
// reports whether the view has changed, and must be surveyed again.
func (j *job) prepareToFinish(ctx context.Context, s survey, now time.Time) (bool, error) {
	var reads []read
	// A watch that has shown one of our evictions end has passed the cordon.
	if j.listedBeforeCordon && !slices.ContainsFunc(j.pods, func(p *pod) bool { return p.evicted && p.gone }) {
		reads = append(reads, j.listPods)
	}
	if j.waitsForVolumes() && j.attachmentsPending() && j.mode != untilDone {
		reads = append(reads, j.listAttachments)
	}
	if j.waitsForVolumes() && j.hasVolumes() {
		reads = append(reads, j.claimReads()...)
	}
	if len(reads) > 0 {
		return true, j.gather(ctx, reads...)
	}

	if j.mode == lookOnly || j.SkipEviction {
		return false, nil
	}
	if j.record.Evicted.IsZero() {
		if _, unspared := j.leftBehind(); len(unspared) > 0 && !s.abandoned {
			return false, nil
		}
		j.record.Evicted, j.ownTime = now.UTC(), true
	}
	// Run keeps its own time, and spares the round trip unless a later call could otherwise
	// start evicting again, or waiting for volumes. Its watch may show those only later.
	if j.ownTime && (j.mode == onePass || len(j.record.Pods) > 0 || j.hasVolumes()) {
		j.unsaved, j.ownTime = true, false
	}
	return j.unsaved, nil
}

// preview is the loop without its effects.
func (j *job) preview(ctx context.Context) (Report, error) {
	if err := j.prepare(ctx); err != nil {
		return Report{Node: j.target.Node}, err
	}
	now := time.Now()
	s := j.survey(now)
	for learnt := j.node != nil && !s.evicting(); learnt; {
		var err error
		if learnt, err = j.prepareToFinish(ctx, s, now); err != nil {
			return Report{Node: j.target.Node}, err
		}
	}
	var trials []read
	for _, p := range s.due {
		if j.DryRun && !s.refused && p.action == Evict && !p.terminating() {
			trials = append(trials, func(ctx context.Context) (func(), error) {
				err := j.evict(ctx, p.Pod)
				return func() {
					if err != nil && !podNotFound(err) {
						p.refusal = newRefusal(err, "", nil, now)
					}
				}, ctx.Err()
			})
		}
	}
	if err := j.gather(ctx, trials...); err != nil {
		return Report{Node: j.target.Node}, err
	}
	return j.report(s, now), nil
}

func (j *job) reportNow() Report {
	now := time.Now()
	return j.report(j.survey(now), now)
}

func (j *job) tell(report Report) {
	if j.Progress != nil && !reflect.DeepEqual(report, j.told) {
		j.told = report
		j.Progress(report)
	}
}
