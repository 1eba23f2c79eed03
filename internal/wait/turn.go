package wait

import (
	"time"

	"github.com/redlock/redlock/internal/random"
)

// maxSplits is the number of split votes in a row after which the lock counts as taken. In a split
// vote, attempts that come together each get some nodes, and none gets a majority.
const maxSplits = 8

// turn is what a line has learned about the other processes that want its lock, since it last
// won. It decides whether a lock that is free is this line's to try.
type turn struct {
	freePolls     int       // polls in a row that found the lock free, while the queue did not move
	lowestRank    int       // that those polls have shown; a rank is the number of processes ahead in the queue
	losses        int       // refused attempts
	splits        int       // refusals and split votes in a row
	holdBackUntil time.Time // until when a process that this one has woken goes first
	holder        string    // the start of the token that the latest poll has met
	holderPolls   int       // how many polls before it have met the same
}

// keepsLosing reports whether nearer processes keep taking the lock before this line's attempt
// arrives. One loss says little, since a caller makes its first attempt without a poll.
//
// A woken process leaves the queue, and needs a round trip to enter it again. One that keeps losing
// stays in the queue when it is woken, so it is woken again. Otherwise it waits four times as long.
func (t *turn) keepsLosing() bool { return t.losses >= 2 }

// spareSlots returns how many more of a semaphore's slots to try than the line needs. What a far
// process knows of free slots is always out of date, so it would starve. From the third loss on,
// each doubles the number. A slot that is won, and that no caller takes, is released.
func (t *turn) spareSlots() int {
	const mostDoublings = 5
	if t.losses <= 2 {
		return 0
	}
	return 1 << min(t.losses-2, mostDoublings)
}

// lostRace notes a refused attempt, and returns the pause before the next poll.
func (t *turn) lostRace(roundTrip time.Duration) time.Duration {
	pause := splitPause(t.splits, roundTrip)
	t.freePolls, t.losses, t.splits = 0, t.losses+1, t.splits+1
	return pause
}

// sawTaken notes a poll that found nothing free, and returns the longest pause before the next.
// That is short if the line's last attempt may have been part of a split vote, since the rivals
// are then about to remove their keys, which wakes nobody. blocked means that this is no split vote.
func (t *turn) sawTaken(blocked bool, roundTrip time.Duration) time.Duration {
	t.freePolls, t.holdBackUntil = 0, time.Time{}
	if blocked || t.splits == 0 || t.splits >= maxSplits {
		t.splits = 0
		return never
	}
	t.splits++
	return splitPause(t.splits, roundTrip)
}

// sawFree notes a poll that found so many slots free. It reports whether the line should try
// them, and otherwise returns the longest pause before the next poll.
//
// Only the first waiter tries a free lock. If all did, they would split the votes, and 200
// processes would use a lock half as much. If it stays free, that waiter may be dead, so two try,
// and then four. While the queue moves, its waiters are alive, so the count starts again.
func (t *turn) sawFree(free, rank int) (try bool, again time.Duration) {
	const nextPoll, mostDoublings = 250 * time.Millisecond, 16
	if t.freePolls == 0 || rank < t.lowestRank { // the nodes' queues may differ, so only a new low is movement
		t.freePolls, t.lowestRank = 0, rank
	}
	if rank < 0 { // the ACL hides it, so guess at the size of the crowd from the races lost
		rank = random.N(1 << min(max(t.losses-1, 0), 7))
	}
	if holdBack := time.Until(t.holdBackUntil); holdBack > 0 {
		return rank+1 < free, holdBack // the woken process has left the queue, but is still ahead
	}
	// As many waiters try as there are free slots, and each further poll doubles that.
	t.freePolls++
	return rank < free<<min(t.freePolls-1, mostDoublings), nextPoll
}

// splitPause is a random pause after so many split votes in a row, which lets one rival go first.
func splitPause(splits int, roundTrip time.Duration) time.Duration {
	return random.N(min(time.Duration(splits)*max(roundTrip, time.Millisecond), 100*time.Millisecond) + 1)
}
