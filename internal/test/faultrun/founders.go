package main

import (
	"context"
	"slices"

	"github.com/redlock/redlock/internal/format"
)

// The default restart guard has a documented gap: a new process that reaches only blank
// nodes, which started lately and have no record of the founders, takes them for a new
// set. A busy machine can hide any minority from a process. So while a process is new,
// the run lets only a minority be blank.

var foundersKey = format.FoundersKey("")

// mayInject reports whether the guard covers round, if that begins now.
func (r *run) mayInject(ctx context.Context, round []fault) bool {
	return r.mode == noGuard || isCovered(round, r.hasNewcomer(), r.blankNodes(ctx))
}

// isCovered reports whether the guard covers round, given whether a process is new
// already, and which nodes are blank already.
func isCovered(round []fault, newcomer bool, blank []int) bool {
	for _, f := range round {
		newcomer = newcomer || f.kind.kills
		blank = slices.Concat(blank, f.restarted())
	}
	return !newcomer || len(slices.Compact(slices.Sorted(slices.Values(blank)))) <= minority
}

// hasNewcomer reports whether a client has had no hold yet. One that has had a hold
// has met a majority, and so notices when those nodes restart.
func (r *run) hasNewcomer() bool {
	for slot := range r.slots {
		if !r.slots[slot].Load().hasHeld.Load() {
			return true
		}
	}
	return false
}

// blankNodes returns the nodes that are blank, or do not answer.
func (r *run) blankNodes(ctx context.Context) (blank []int) {
	for n, admin := range r.admin {
		if admin.Exists(ctx, foundersKey).Val() == 0 {
			blank = append(blank, n)
		}
	}
	return blank
}
