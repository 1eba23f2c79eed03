// Package quorum turns votes into a verdict and computes the drift.
// It does no I/O and reads no clock.
package quorum

import (
	"math"
	"time"
)

// Vote is one node's part in a decision.
type Vote uint8

// The votes. A node that abstains has answered; one that failed has not. GuardedYes is an
// abstention too: the node said yes, but is inside the restart guard.
const (
	Pending Vote = iota
	Yes
	No
	Abstain
	GuardedYes
	Failed
)

// Guarded returns what v counts as if it comes from a node inside the restart guard. Its yes
// may be for a lock that it has forgotten, and its no may be for having forgotten this one.
func (v Vote) Guarded() Vote {
	switch v {
	case Yes:
		return GuardedYes
	case No:
		return Abstain
	default:
		return v
	}
}

// Verdict is the result of a decision. Any verdict but Undecided is final: no
// pending vote can change it.
type Verdict uint8

// The verdicts.
const (
	Undecided Verdict = iota
	Won
	Refused
	NoQuorum
)

// Answer is a node's vote, with whatever else its reply said.
type Answer struct {
	Vote  Vote
	Rank  int32         // how many wait before this process in the node's queue; negative if unknown
	Left  time.Duration // until the key expires; negative for never, or if unknown
	Woken int64         // since when, in Unix µs, the other process that a release woke has waited; 0 for none
	Text  string        // a key's value, or a semaphore's free slots
	Err   error         // why the node failed or abstained
}

// Rule gives the verdict on the answers so far, of which the Tally is the count.
type Rule func(Tally, []Answer) Verdict

// Tally counts the nodes by their vote.
type Tally [Failed + 1]int

// Count returns the tally of answers.
func Count(answers []Answer) (t Tally) {
	for i := range answers {
		t[answers[i].Vote]++
	}
	return t
}

// Majority returns the smallest majority of n nodes.
func Majority(n int) int { return n/2 + 1 }

// answered returns how many nodes gave an answer of any kind.
func (t Tally) answered() int { return t[Yes] + t[No] + t.abstained() }

func (t Tally) abstained() int { return t[Abstain] + t[GuardedYes] }

func (t Tally) size() int { return t.answered() + t[Pending] + t[Failed] }

// Carries reports whether n nodes are a majority.
func (t Tally) Carries(n int) bool { return n >= Majority(t.size()) }

// Blocks reports whether n nodes are so many that the rest are no majority.
func (t Tally) Blocks(n int) bool { return !t.Carries(t.size() - n) }

// Reach is Won once a majority has answered.
func Reach(t Tally, _ []Answer) Verdict {
	switch {
	case t.Carries(t.answered()):
		return Won
	case t.Carries(t.answered() + t[Pending]):
		return Undecided
	}
	return NoQuorum
}

// All is like Reach, but stays undecided until every node has voted.
func All(t Tally, _ []Answer) Verdict {
	if t[Pending] > 0 {
		return Undecided
	}
	return Reach(t, nil)
}

// Acquire decides an attempt to lock. It is Refused if a majority answered and
// too few of them said yes.
func Acquire(t Tally, _ []Answer) Verdict {
	switch {
	case t.Carries(t[Yes]):
		return Won
	case t.Carries(t[Yes] + t[Pending]):
		return Undecided
	case !t.Carries(t.answered()):
		return Reach(t, nil)
	case t.abstained() > 0 && !t.Guarded() && t.Blocks(t.abstained()+t[Pending]):
		return Undecided // it is refused, but the reason is not yet known
	}
	return Refused
}

// Guarded reports whether the nodes that abstained were the cause of a refusal.
func (t Tally) Guarded() bool { return t.Blocks(t.abstained()) || t.abstained() > 0 && t[No] == 0 }

// Confirm decides whether a lock is still held. It is Refused only if so many
// nodes disown it that no majority can have it.
func Confirm(t Tally, _ []Answer) Verdict {
	switch {
	case t.Carries(t[Yes]):
		return Won
	case t.Blocks(t[No]):
		return Refused
	case t.Carries(t[Yes] + t[Pending]), t.Blocks(t[No] + t[Pending]):
		return Undecided
	}
	return NoQuorum
}

// Release decides an unlock. It is Refused as in Confirm, and otherwise needs
// only a majority of answers.
func Release(t Tally, _ []Answer) Verdict {
	switch {
	case t.Blocks(t[No]):
		return Refused
	case t.Blocks(t[No] + t[Pending]):
		return Undecided
	}
	return Reach(t, nil)
}

// Drift is the part of a TTL that is set aside for clocks that run at
// different rates, plus 2 ms for the precision of Redis's expiry.
func Drift(ttl time.Duration, factor float64) time.Duration {
	return time.Duration(float64(ttl)*factor) + 2*time.Millisecond
}

// MinUptime is the uptime_in_seconds from which a node has surely been up for
// longer than maxTTL plus drift. Redis subtracts whole seconds, so it can report
// almost a second more than has passed.
func MinUptime(maxTTL time.Duration, factor float64) int64 {
	return int64(math.Ceil(maxTTL.Seconds()+Drift(maxTTL, factor).Seconds())) + 1
}
