package main

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
)

const (
	roundTrip metric = "round trip, ms"

	// nearby is the round trip to a managed Redis in the same zone.
	nearby = 500 * time.Microsecond
)

// nearbyLoads are what most users have: one node on another machine.
func nearbyLoads() []load {
	const labelled = "redlock, owner label"
	loadOf := func(name, title string, callers int, least float64) load {
		s := new(nearbyNode).throughput(callers)
		rows := []row{
			s.row(ours, library()), s.row(labelled, library(redlock.WithOwner("worker-7d9c5b6f4-x2x8q:12345"))),
			s.bsm(redisLock, tuning{}), s.redsync(theirs, tuning{}),
		}
		if callers > 1 {
			pool, shared := tuning{pool: callers}, tuning{autoPipeline: true}
			rows = append(rows, s.bsm(redisLock+", tuned", pool), s.redsync(tuned, pool),
				s.bsm(redisLock+", AutoPipeline", shared), s.redsync(pipelined, shared))
		}
		return load{
			name: name, title: title,
			about: "Callers of one client run pairs without a pause, each on a new name. A proxy in this process adds the delay, " +
				"and the round trip is the median of PINGs just before. The first row has no owner label, as with New. " +
				"The second has one, as with Open.",
			metrics: []metric{pairRate, roundTrip}, summary: []metric{pairRate}, rows: rows,
			targets: []target{
				overBestPeer(pairRate, ours).must(atLeast, least), overBestPeer(pairRate, labelled).must(atLeast, least),
				value(roundTrip, ours).must(atLeast, 0.45), value(roundTrip, ours).must(atMost, 0.55),
			},
		}
	}
	return []load{
		loadOf("nearby-one", "One node 0.5 ms away, one caller", 1, 0.95),
		loadOf("nearby-many", "One node 0.5 ms away, 64 callers", 64, 1.5),
	}
}

// nearbyNode is the first server behind a link. The link and the server take time of their
// own, so the first trial finds the delay that makes up the rest, and all rows then get that.
type nearbyNode struct {
	delay      time.Duration // in each direction
	calibrated bool
}

func (n *nearbyNode) throughput(callers int) scenario {
	return func(t *trial, c contender) {
		link := t.link(t.addrs()[0])
		pinger := t.clients([]string{link.Addr}, patientClient)[0]
		if !n.calibrated {
			n.delay, n.calibrated = nearby/2, true
			for range 3 {
				link.Delay(n.delay, 0)
				// The faster round trips show the link, and not what else the machine is doing.
				n.delay = max(n.delay+(nearby-t.roundTrip(pinger, 0.1))/2, 0)
			}
		}
		link.Delay(n.delay, 0)
		t.values[roundTrip] = milliseconds(t.roundTrip(pinger, 0.5))
		t.measurePairs(t.startPairs(t.open(c, []string{link.Addr}), callers))
	}
}

// roundTrip returns the quantile q of the times of many PINGs.
func (t *trial) roundTrip(client *redis.Client, q float64) time.Duration {
	times := make([]float64, t.shrink(200))
	for i := range times {
		start := time.Now()
		t.must(client.Ping(t.ctx).Err())
		times[i] = float64(time.Since(start))
	}
	return time.Duration(quantile(times, q))
}
