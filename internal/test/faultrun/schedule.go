package main

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/test/testenv"
)

// kind is a sort of fault.
type kind struct {
	name string
	// inject causes the fault, ends it, and reports whether it took effect.
	inject func(*run, context.Context, fault) bool
	// A staged fault waits for a holder to strike at. A round has at most one.
	staged bool
	// These say what the restart guard must cover; see founders.go.
	restarts  int  // so many of the fault's nodes get another server, and are guarded afterwards
	failsOver bool // that server is the node's replica, and not the same one started again
	kills     bool // a new process takes the place of a client

	// The rest is for the liveness check. A fault with neither down nor strain, such
	// as a pause, excuses a lost hold only by what it does to a heartbeat.
	down   int  // so many of the fault's nodes may be out of reach
	local  bool // it touches only the client in the fault's slot
	strain strain
}

var (
	sharedKinds = []*kind{
		{name: "cut a link", inject: (*run).cutLink, down: 1, local: true},
		{name: "delay a client's traffic", inject: (*run).delayClient, down: nodeCount, local: true},
		{name: "lose replies", inject: (*run).loseReplies, down: majority, local: true},
		{name: "flush scripts", inject: (*run).flushScripts, strain: light},
		{name: "pause a holder between read and write", inject: (*run).pauseHolder, staged: true},
	}
	outageKinds = []*kind{
		{name: "restart a node empty", inject: onNodes((*run).restart), down: 1, restarts: 1},
		{name: "restart a node from a snapshot", inject: fromSnapshots(onNodes((*run).restart)), down: 1, restarts: 1},
		{name: "restart a majority empty", inject: onNodes((*run).restart), down: majority, restarts: majority},
		{name: "restart a majority from snapshots", inject: fromSnapshots(onNodes((*run).restart)), down: majority, restarts: majority},
		{name: "fail a node over", inject: losingWrites(onNodes((*run).failOver)), down: 1, restarts: 1, failsOver: true},
		{name: "fail a majority over", inject: losingWrites(onNodes((*run).failOver)), down: majority, restarts: majority, failsOver: true},
		{name: "freeze a node", inject: onNodes((*run).freeze), down: 1},
		{name: "freeze a majority", inject: onNodes((*run).freeze), down: majority},
		{name: "refuse writes on a minority", inject: onNodes((*run).refuseWrites), down: minority},
		{name: "refuse writes on a majority", inject: onNodes((*run).refuseWrites), down: majority},
		{name: "cut a client from a majority", inject: (*run).isolateClient, down: majority, local: true},
		{name: "delay a node's traffic", inject: (*run).delayNode, down: 1},
		{name: "slow all links beyond the node timeout", inject: (*run).slowLinks, staged: true, strain: light},
		{name: "narrow a client's links", inject: (*run).narrowLinks, strain: heavy, local: true},
		{name: "forget a client's connections", inject: onLinks((*testenv.Link).Forget), strain: heavy, local: true},
		{name: "forget a client's subscriptions", inject: onLinks((*testenv.Link).ForgetSubscriptions)},
		{name: "start a burst of callers", inject: (*run).burst, strain: heavy, local: true},
		{name: "pause a client", inject: (*run).pauseClient},
		{name: "kill a client", inject: (*run).killClient, kills: true},
		{name: "kill a holder", inject: (*run).killHolder, staged: true, kills: true},
		{name: "revoke a holder that hangs", inject: (*run).revokeHolder, staged: true},
	}
	// Only the restart guard keeps these from giving two holders.
	guardKinds = []*kind{
		{name: "restart one node of a bare majority empty", inject: underHolder((*run).restart), staged: true, down: majority, restarts: 1},
		{name: "restart one node of a bare majority from a snapshot", inject: fromSnapshots(underHolder((*run).restart)), staged: true, down: majority, restarts: 1},
		{name: "restart one node of a bare majority, and a rival", inject: underHolder((*run).restart), staged: true, down: majority, restarts: 1, kills: true},
	}
	// The replicas are old, so these need the guard to notice that the server has changed.
	failoverKinds = []*kind{
		{name: "fail over one node of a bare majority", inject: losingWrites(underHolder((*run).failOver)), staged: true, down: majority, restarts: 1, failsOver: true},
		{name: "fail over one node of a bare majority, and kill a rival", inject: losingWrites(underHolder((*run).failOver)), staged: true, down: majority, restarts: 1, failsOver: true, kills: true},
	}
	expiryKinds = []*kind{
		{name: "expire a key on one node of a bare majority", inject: (*run).expireOnOne, staged: true, down: majority},
		{name: "expire a key on all nodes", inject: (*run).expireOnAll, staged: true, down: nodeCount},
	}
)

func kindsFor(m mode) []*kind {
	switch m {
	case expireEarly:
		return slices.Concat(sharedKinds, expiryKinds)
	case noGuard:
		return slices.Concat(sharedKinds, guardKinds)
	case hideFailovers: // A busy machine seldom starts a rival in time, and running ones show the same.
		return slices.Concat(sharedKinds, failoverKinds[:1])
	default:
		return slices.Concat(sharedKinds, outageKinds, guardKinds, failoverKinds)
	}
}

// fault is a kind with its targets. Each kind uses what it needs of them.
type fault struct {
	kind   *kind
	nodes  []int // all of them, shuffled; a fault on n nodes takes the first n
	slot   int   // of a client
	length time.Duration
}

func (f fault) restarted() []int { return f.nodes[:f.kind.restarts] }

func (f fault) failedOver() []int {
	if f.kind.failsOver {
		return f.restarted()
	}
	return nil
}

func (f fault) String() string {
	return fmt.Sprintf("%s (nodes %v, slot %d, length %v)", f.kind.name, f.nodes, f.slot, f.length)
}

// schedule yields rounds of faults that are injected together, without end. It
// deals the kinds like a deck of cards. In the first deal each comes alone; later
// ones come with up to two others, as far as the restart guard covers them together.
func schedule(seed uint64, kinds []*kind) iter.Seq[[]fault] {
	return func(yield func([]fault) bool) {
		rng := rand.New(rand.NewPCG(seed, 0))
		draw := func(k *kind) fault {
			length := between(rng, ttl/10, ttl*3/2).Round(time.Millisecond)
			return fault{k, rng.Perm(nodeCount), rng.IntN(clientCount), length}
		}
		extras := slices.DeleteFunc(slices.Clone(kinds), func(k *kind) bool { return k.staged })
		for maxExtras := 0; ; maxExtras = 2 {
			for _, i := range rng.Perm(len(kinds)) {
				round := []fault{draw(kinds[i])}
				for range rng.IntN(maxExtras + 1) {
					round = append(round, draw(extras[rng.IntN(len(extras))]))
					if !isCovered(round, false, nil) || disturbsFailover(round) {
						round = round[:len(round)-1]
					}
				}
				if !yield(round) {
					return
				}
			}
		}
	}
}

func between(rng *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(rng.Int64N(int64(most-least)))
}
