package main

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/redlock/redlock/internal/test/checker"
)

// The last renewal of the hold in these tests began at about this time.
const renewed = 10 * time.Second

// beating returns a pulse that is steady around the loss.
func beating() (p pulse) {
	for t := renewed - time.Second; t < renewed+2*time.Second; t += beatPeriod {
		p.add(t)
	}
	return p
}

func (p *pulse) stall(from, to time.Duration) {
	*p = slices.DeleteFunc(*p, func(t time.Duration) bool { return t > from && t < to })
}

// loseKeptHold adds a hold that was lost with its token on all nodes, and with nothing wrong.
func loseKeptHold(h *history) *keptHold {
	k := &keptHold{Hold: checker.Hold{Kept: true, Lost: true, Until: renewed + ttl, Released: renewed + ttl*9/10}}
	h.clients[k.Client] = &life{pulse: beating()}
	for n := range nodeCount {
		h.nodePulses[n], k.seen[n] = beating(), beating()
	}
	h.losses = append(h.losses, k)
	return k
}

func TestWhichFaultsExcuseALoss(t *testing.T) {
	during := func(name string) injection { return injected(t, name, renewed+ttl/2, renewed+ttl*2/3) }
	ended := func(name string, ago time.Duration) injection { return injected(t, name, 0, renewed-ago) }
	elsewhere := func(i injection) injection {
		i.slot, i.nodes = 1, []int{4, 3, 2, 1, 0}
		return i
	}
	const slow = "slow all links beyond the node timeout"
	for _, c := range []struct {
		name   string
		faults []injection
		want   excuse
	}{
		{"none", nil, noExcuse},
		{"slow links", []injection{during(slow)}, noExcuse},
		{"forgotten connections", []injection{during("forget a client's connections")}, noExcuse},
		{"both", []injection{during(slow), during("forget a client's connections")}, byFault},
		{"a minority", []injection{during("refuse writes on a minority")}, noExcuse},
		{"a majority", []injection{during("refuse writes on a majority")}, byFault},
		{"a minority and one more", []injection{during("refuse writes on a minority"), elsewhere(during("freeze a node"))}, byFault},
		{"this client cut off", []injection{during("cut a client from a majority")}, byFault},
		{"another client cut off", []injection{elsewhere(during("cut a client from a majority"))}, noExcuse},
		{"just ended", []injection{ended("freeze a majority", aftermath/2)}, byFault},
		{"long ended", []injection{ended("freeze a majority", time.Second)}, noExcuse},
		{"still guarded", []injection{ended("restart a majority empty", time.Second)}, byFault},
		{"guarded after a failover", []injection{ended("fail a majority over", time.Second)}, byFault},
		{"one node failed over", []injection{during("fail a node over")}, noExcuse},
		{"after the loss", []injection{injected(t, "freeze a majority", renewed+ttl, renewed+2*ttl)}, noExcuse},
	} {
		h := newHistory(asPromised)
		h.injections = c.faults
		assert.Equal(t, c.want, h.excuseLoss(loseKeptHold(h)), c.name)
	}
}

func TestWhichRevocationsExcuseALoss(t *testing.T) {
	const acquired = renewed - 3*ttl
	for _, c := range []struct {
		about string
		name  int
		at    time.Duration
		want  excuse
	}{
		{"during the hold", 1, acquired + ttl, byRevoke},
		{"of its second name", 2, acquired + ttl, byRevoke},
		{"of another name", 3, acquired + ttl, noExcuse},
		{"under way when it began", 1, acquired - revokeLimit, byRevoke},
		{"long before it", 1, acquired - revokeLimit - 2*ttl, noExcuse},
		{"after the loss", 1, renewed + ttl, noExcuse},
	} {
		h := newHistory(asPromised)
		k := loseKeptHold(h)
		k.Hold, h.revocations[c.name] = on(k.Hold, 1, 2), []time.Duration{c.at}
		k.Acquired = acquired
		assert.Equal(t, c.want, h.excuseLoss(k), c.about)
		k.Kind = checker.Reader
		assert.Equal(t, noExcuse, h.excuseLoss(k), "of a reader: %s", c.about)
	}
}

func TestOnlyNodesWithTheTokenCount(t *testing.T) {
	h := newHistory(asPromised)
	k := loseKeptHold(h)
	k.seen[3], k.seen[4] = nil, nil
	assert.Equal(t, noExcuse, h.excuseLoss(k), "a bare majority is enough")

	h.injections = []injection{injected(t, "cut a link", renewed, renewed+ttl)}
	assert.Equal(t, byFault, h.excuseLoss(k))
	k.seen[3] = pulse{renewed - ttl, renewed + ttl*2/3}
	assert.Equal(t, byFault, h.excuseLoss(k), "node 3 had it too early and too late")
	k.seen[3] = beating()
	assert.Equal(t, noExcuse, h.excuseLoss(k))
}

func TestWhichStallsExcuseALoss(t *testing.T) {
	const middle = renewed + ttl/2
	for _, c := range []struct {
		name     string
		from, to time.Duration
		want     excuse
	}{
		{"a late beat", middle, middle + 2*beatPeriod, noExcuse},
		{"a stall", middle, middle + 2*lenient.longest, byStall},
		{"before the last renewal", renewed - ttl/2, renewed - beatPeriod, noExcuse},
		{"into the last renewal", renewed - ttl/2, renewed + beatPeriod, byStall},
		{"after the loss", renewed + ttl, renewed + 2*ttl, noExcuse},
		{"no beat before", 0, renewed + beatPeriod, byStall},
		{"no beat ever after", middle, time.Hour, byStall},
	} {
		h := newHistory(asPromised)
		k := loseKeptHold(h)
		h.clients[k.Client].pulse.stall(c.from, c.to)
		assert.Equal(t, c.want, h.excuseLoss(k), "of the client: %s", c.name)

		h = newHistory(asPromised)
		k = loseKeptHold(h)
		for n := range majority {
			assert.Equal(t, noExcuse, h.excuseLoss(k), "of %d nodes: %s", n, c.name)
			h.nodePulses[n].stall(c.from, c.to)
		}
		assert.Equal(t, c.want, h.excuseLoss(k), "of a majority: %s", c.name)
	}
}

func TestHeavyStrainLeavesLessRoomForABusyMachine(t *testing.T) {
	const slow, forget = "slow all links beyond the node timeout", "forget a client's connections"
	for _, c := range []struct {
		fault string
		gap   time.Duration // between all beats; none is a stall by itself
		want  excuse
	}{
		{slow, lenient.mean, noExcuse},
		{slow, lenient.mean + time.Millisecond, byStall},
		{forget, tight.mean, noExcuse},
		{forget, tight.mean + time.Millisecond, byStall},
	} {
		h := newHistory(asPromised)
		h.injections = []injection{injected(t, c.fault, renewed, renewed+ttl)}
		k := loseKeptHold(h)
		client := &life{}
		for at := renewed - ttl; at < renewed+2*ttl; at += c.gap {
			client.pulse.add(at)
		}
		h.clients[k.Client] = client
		assert.Equal(t, c.want, h.excuseLoss(k), "%s, gaps of %v", c.fault, c.gap)
	}
}
