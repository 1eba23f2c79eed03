package simulation

import "slices"

// These lists go with the draws. After a change to those, choose the seeds again.
var (
	// quickSeeds are cheap, and run when no flag is given.
	quickSeeds = []uint64{5, 14, 15, 20, 24, 44, 786, 1013, 2344}

	// fixedSeeds are those of CI. The last ones each fail if the library gets one thing wrong.
	fixedSeeds = slices.Concat(seedRange(1, 30), []uint64{
		47,      // a crowd at unequal distances
		469,     // an overloaded semaphore
		44, 752, // an overloaded MultiMutex
		786,       // a MultiMutex of many names
		110,       // a giver's SET that arrives after the Adopt
		882,       // WithMaxWait through a long outage
		483, 1119, // a minimum hold, whose release must wake a waiter
		1013, // repairs
		2344, // the restart guard

		1798575461662, // a far waiter on a busy semaphore
		1798578298395, // a far writer among readers with short holds
	})
)

func seedRange(first, last uint64) (seeds []uint64) {
	for seed := first; seed <= last; seed++ {
		seeds = append(seeds, seed)
	}
	return seeds
}
