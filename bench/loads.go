package main

import (
	"cmp"
	"slices"
	"time"
)

// allLoads ends with the loads that start tens of thousands of goroutines. Go never
// frees all of a goroutine's memory, and a larger heap would flatter the later rates.
func allLoads() []load {
	return slices.Concat(speedLoads(), nearbyLoads(), costLoads(), waitingLoads(), kindLoads(), scaleLoads(), outageLoads(), failoverLoads(), crowdLoads(), overloadLoads())
}

// load is one table of the report.
type load struct {
	name, title string
	about       string        // what runs, and what the figures mean
	stretch     int           // if above 1, a round lasts that many durations, and half as many rounds run
	once        time.Duration // if set, one round of this length runs
	metrics     []metric      // the first gives the ratios, and decides which variant is best
	summary     []metric      // shown in the summary
	chart       metric        // drawn, unless empty
	rows        []row
	targets     []target
}

// metric is a column's heading.
type metric string

func (m metric) moreIsBetter() bool {
	return slices.Contains([]metric{pairRate, callRate, holdRate, busy, leastShare, permitsInUse}, m)
}

// compare sorts better figures first, and NaN last.
func (m metric) compare(x, y float64) int {
	if m.moreIsBetter() {
		return cmp.Compare(y, x)
	}
	return cmp.Compare(-y, -x)
}

// The names of rows that several loads have.
const (
	ours      = "redlock"
	theirs    = "redsync, default"
	tuned     = "redsync, tuned"
	pipelined = "redsync, AutoPipeline"
	redisLock = "bsm/redislock"
	sockets   = "bare sockets"
)

// row is a contender under a load. With several variants, the best one runs.
type row struct {
	name     string
	peer     bool // another lock library
	variants []variant
}

type variant struct {
	name string
	run  func(*trial)
}

// plain returns a row that makes its own clients.
func plain(name string, run func(*trial)) row {
	return row{name: name, variants: []variant{{run: run}}}
}

// scenario measures one contender for one round.
type scenario func(*trial, contender)

func (s scenario) row(name string, contenders ...contender) row {
	r := row{name: name}
	for _, c := range contenders {
		r.peer = c.peer
		r.variants = append(r.variants, variant{c.tuning, func(t *trial) { s(t, c) }})
	}
	return r
}

func (s scenario) bsm(name string, tunings ...tuning) row {
	var contenders []contender
	for _, c := range tunings {
		contenders = append(contenders, c.bsm())
	}
	return s.row(name, contenders...)
}

func (s scenario) redsync(name string, tunings ...tuning) row {
	var contenders []contender
	for _, c := range tunings {
		contenders = append(contenders, c.contender())
	}
	return s.row(name, contenders...)
}

// versus returns the rows of this library, of default redsync, and of redsync with
// the best of the tunings, if there are any.
func (s scenario) versus(tunings ...tuning) []row {
	rows := []row{s.row(ours, library()), s.redsync(theirs, tuning{})}
	if len(tunings) > 0 {
		rows = append(rows, s.redsync(tuned, tunings...))
	}
	return rows
}
