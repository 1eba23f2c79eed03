package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/format"
)

// serverKey is the restart guard's record of the server that is in charge of a node.
var serverKey = format.ServerKey("", 0)

// losingWrites has the replicas of the nodes that a fault fails over miss all writes from
// before it begins. They then lack the newest keys, and have some that were released.
func losingWrites(inject func(*run, context.Context, fault) bool) func(*run, context.Context, fault) bool {
	return func(r *run, ctx context.Context, f fault) bool {
		if !r.syncReplicas(ctx, f.failedOver()) {
			return false
		}
		for _, n := range f.failedOver() {
			if err := r.nodes[n].Detach(); err != nil {
				r.abort(err)
				return false
			}
		}
		return sleep(ctx, f.length/2) && inject(r, ctx, f)
	}
}

// syncReplicas reports whether the nodes' replicas are ready to be promoted.
//
// Each has been up for longer than the guard's wait, since the guard would otherwise hold
// it back for its uptime alone. Each has the guard's record of its master too: a failover
// that also loses a node's first record is a documented gap.
func (r *run) syncReplicas(ctx context.Context, nodes []int) bool {
	for _, n := range nodes {
		if !await(ctx, stageLimit, func() bool { return r.admin[n].Exists(ctx, serverKey).Val() == 1 }) {
			return false
		}
		if err := r.nodes[n].Sync(ctx, guardTime); err != nil {
			r.abort(fmt.Errorf("node %d: %w", n, err))
			return false
		}
	}
	return true
}

// failOver kills the nodes' masters, and promotes their replicas after downtime.
func (r *run) failOver(ctx context.Context, nodes []int, downtime time.Duration) bool {
	for _, n := range nodes {
		r.nodes[n].Master().Kill()
	}
	sleep(ctx, downtime)
	for _, n := range nodes {
		if err := r.nodes[n].FailOver(); err != nil {
			r.abort(err)
			return false
		}
	}
	return true
}

// disturbsFailover reports whether one fault of round may strike at a server that another
// fails over. It could then restart a server that is gone, or empty the replica.
func disturbsFailover(round []fault) bool {
	for i, f := range round {
		failsOver := func(n int) bool { return slices.Contains(f.failedOver(), n) }
		for j, other := range round {
			if i != j && !other.kind.local && slices.ContainsFunc(other.nodes[:other.kind.down], failsOver) {
				return true
			}
		}
	}
	return false
}
