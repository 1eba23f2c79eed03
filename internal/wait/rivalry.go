package wait

import (
	"time"

	"github.com/redlock/redlock/internal/random"
)

// rivalry is what a line knows of other processes that want its lock, since it last won.
// It decides whether a lock that looks free is this line's to try.
type rivalry struct {
	freeLooks  int       // in a row, in which the queue has not moved
	lowestRank int       // that those looks have shown
	losses     int       // refused attempts
	splits     int       // refusals and split votes in a row
	yieldUntil time.Time // until when a process that this one has woken goes first
}

// A line that has lost this many races is being overtaken. One loss says little, since a
// caller's first attempt is blind.
const overtakenAfter = 2

// overtaken reports whether others keep taking the key before this line's attempt arrives.
func (r *rivalry) overtaken() bool { return r.losses >= overtakenAfter }

// spares returns how many more of a semaphore's slots to try than the line needs. What a far
// line knows of free slots is always out of date, so each further loss doubles the number.
// A spare that is won, and that no caller takes, is released.
func (r *rivalry) spares() int {
	const mostDoublings = 5
	if r.losses <= overtakenAfter {
		return 0
	}
	return 1 << min(r.losses-overtakenAfter, mostDoublings)
}

// lostRace notes a refused attempt, and returns the pause before the next look.
func (r *rivalry) lostRace(roundTrip time.Duration) time.Duration {
	pause := splitPause(r.splits, roundTrip)
	r.freeLooks, r.losses, r.splits = 0, r.losses+1, r.splits+1
	return pause
}

// sawTaken notes a look that found nothing free, and returns the longest pause before the next.
// That is short if the line's own attempt may have been part of a split vote, whose keys are
// about to be withdrawn.
func (r *rivalry) sawTaken(blocked bool, roundTrip time.Duration) time.Duration {
	r.freeLooks, r.yieldUntil = 0, time.Time{}
	if blocked || r.splits == 0 || r.splits >= maxSplits {
		r.splits = 0
		return never
	}
	r.splits++
	return splitPause(r.splits, roundTrip)
}

// sawFree notes a look that found free slots, and reports whether the line should try them, or
// else the longest pause before the next look.
//
// A free slot is for the first in the queue. But that one may be gone, so each further look
// in a row that finds it free lets twice as many try. While the queue moves nobody is gone,
// and the free slots are those that woken waiters are about to take.
func (r *rivalry) sawFree(free, rank int) (ours bool, again time.Duration) {
	const secondLook, mostDoublings = 250 * time.Millisecond, 16
	if r.freeLooks == 0 || rank < r.lowestRank { // nodes may differ, so only a new low is movement
		r.freeLooks, r.lowestRank = 0, rank
	}
	if rank < 0 { // the ACL hides it, so guess at the crowd from the races lost
		rank = random.N(1 << min(max(r.losses-1, 0), 7))
	}
	if yield := time.Until(r.yieldUntil); yield > 0 {
		return rank+1 < free, yield // the woken process has left the queue, but is still ahead
	}
	r.freeLooks++
	return rank < free<<min(r.freeLooks-1, mostDoublings), secondLook
}
