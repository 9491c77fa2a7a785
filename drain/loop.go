package drain

import (
	"context"
	"slices"
	"time"
)

const (
	// tick is how often Run reports, and looks at the clock while nothing happens.
	tick = 100 * time.Millisecond
	// passLimit is when a Pass stops sending and leaves the rest to the next.
	passLimit = 10 * time.Second
)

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
		moreSoon := !overtime && j.dispatch(ctx, s, now)
		idle := j.inFlight == 0 && !moreSoon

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
		passOver := idle && j.mode == onePass
		if due || passOver || !s.evicting() {
			report := j.report(s, now)
			// Short of Done, only an idle job returns, so that the report has every eviction's answer.
			givesUp := idle && (report.State == Blocked || overtime)
			if report.State == Done || passOver || givesUp {
				return report, nil
			}
			if due {
				reported = now
				j.tell(report)
			}
		}

		pause := tick
		if moreSoon {
			pause = stagger / 2
		}
		timer.Reset(pause)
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
	// A dry run sends the patch too, for the API server to judge.
	sendsPatch := j.mode != lookOnly || j.DryRun
	if j.unsaved && sendsPatch {
		// Unlike a true read this changes the view at once. That is safe, as the others do not look at it.
		reads = append(reads, func(ctx context.Context) (func(), error) { return func() {}, j.saveRecord(ctx) })
	}
	if len(reads) > 0 {
		if err := j.gather(ctx, reads...); err != nil {
			return err
		}
	}
	if j.mode == untilDone && !j.watching && j.node != nil {
		j.watching, j.sawCordon = true, !j.SkipEviction
		j.startWatches(ctx)
	}
	return nil
}

// prepareToFinish does what is needed only once no pod is waited for. It
// reports whether the view has changed, and must be surveyed again.
func (j *job) prepareToFinish(ctx context.Context, s survey, now time.Time) (bool, error) {
	var reads []read
	// A pod may have been bound between our list and the cordon, so list again. That is needless
	// once the watch has shown an evicted pod go: events come in order, and evictions follow the cordon.
	watchPassedCordon := slices.ContainsFunc(j.pods, func(p *pod) bool { return p.evicted && p.gone })
	if j.listedBeforeCordon && !watchPassedCordon {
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
		if _, needed := j.leftBehind(); len(needed) > 0 && !s.abandoned {
			return false, nil
		}
		j.record.Evicted, j.endUnsaved = now.UTC(), true
	}
	// Saving when eviction ended costs a round trip, so Run does it only if a later call would
	// otherwise evict pods that came back, or restart the wait for volumes. Those may show
	// only later, so this is asked on every turn.
	laterCallNeedsIt := j.mode == onePass || len(j.record.Pods) > 0 || j.hasVolumes()
	if j.endUnsaved && laterCallNeedsIt {
		j.unsaved, j.endUnsaved = true, false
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
		wouldEvict := !s.refused && p.action == Evict && !p.terminating()
		if j.DryRun && wouldEvict {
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
