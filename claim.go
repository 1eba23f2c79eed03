package redlock

import (
	"time"

	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/quorum"
	"github.com/redlock/redlock/internal/reply"
	"github.com/redlock/redlock/internal/wait"
)

// A claim is what one kind of lock sends to the nodes for one token.
type claim interface {
	// acquire asks for a node's vote.
	acquire() node.Op
	// extend renews the token for a TTL, and votes yes, where it is there.
	extend() node.Op
	// repair puts the token where there is room for it. It is not a vote.
	repair() node.Op
	// release removes the token, and wakes a waiter.
	release(releaseTerms) node.Op
	// withdraw removes the token of a failed attempt, and is Won if one rival has a majority. It
	// wakes nobody, or the waiters for a holder on a bare majority would keep waking each other.
	withdraw() node.Op
	// look says yes where the lock is free. It takes a place in the queue, if one is given.
	look(*wait.Place) node.Op

	base() *keyClaim
}

// releaseTerms are the extras of a release. The zero value frees the lock at once.
type releaseTerms struct {
	keepUntil time.Time // the end of a minimum hold, at which the token expires instead
	nextSince time.Time // since when the next caller in this process has waited
}

// keyClaim is the claim of an ordinary lock: one key that holds the token.
type keyClaim struct {
	m         *Mutex
	key       string
	token     string
	footprint node.Footprint
}

// newClaim returns a claim for a call that began at since.
func (m *Mutex) newClaim(token string, slot int, since time.Time) claim {
	c := &keyClaim{m: m, key: m.lock.SlotKey(slot), token: token, footprint: m.r.nodes.NewFootprint(m.ttl)}
	switch m.lock.Kind {
	case wait.Readers:
		return &readerClaim{c, since}
	case wait.Permits:
		return permitClaim{c}
	}
	return c
}

func (c *keyClaim) base() *keyClaim { return c }

func (c *keyClaim) op(cmd node.Command, read func(node.Reply) quorum.Answer, rule quorum.Rule) node.Op {
	return node.Op{Command: cmd, Key: c.m.lock.Key, Footprint: &c.footprint, Timeout: c.m.timeout, Read: read, Rule: rule}
}

func (c *keyClaim) set() node.Command {
	return node.Command{Args: []any{"set", c.key, c.token, "nx", "px", c.m.ttl.Milliseconds()}}
}

// vote is op for a command whose answers must pass the restart guard.
func (c *keyClaim) vote(cmd node.Command, rule quorum.Rule) node.Op {
	op := c.op(cmd, reply.Vote, rule)
	op.MinUptime = c.m.minUptime
	return op
}

func (c *keyClaim) acquire() node.Op {
	op := c.vote(c.set(), quorum.Acquire)
	op.Again = func(bool) node.Command { return reacquireScript.Call(1, c.key, c.m.ttl.Milliseconds(), c.token) }
	return op
}

func (c *keyClaim) extend() node.Op {
	return c.vote(extendScript.Call(1, c.key, c.m.ttl.Milliseconds(), c.token), quorum.Renew)
}

func (c *keyClaim) repair() node.Op { return c.op(c.set(), nil, nil) }

func (c *keyClaim) release(terms releaseTerms) node.Op {
	return c.removal(func(afterError bool) node.Command {
		queue, since := c.m.lock.QueueKey(), int64(0)
		if afterError { // an ACL or a proxy may allow only the lock's own key
			queue = c.key
		} else if !terms.nextSince.IsZero() {
			since = terms.nextSince.UnixMicro()
		}
		return releaseScript.Call(2, c.key, queue, millisecondsUntil(terms.keepUntil), c.m.r.channel, since, c.token)
	})
}

// removal is op for a release. A node that has restarted may have forgotten the token, and has
// given no rival its vote, so its no does not count.
func (c *keyClaim) removal(command func(afterError bool) node.Command) node.Op {
	op := c.op(command(false), reply.Release, quorum.Release)
	op.Again, op.MinUptime = command, c.m.minUptime
	return op
}

// millisecondsUntil rounds up, and is 0 for a time that has come.
func millisecondsUntil(t time.Time) int64 {
	if rest := time.Until(t); rest > 0 {
		return rest.Milliseconds() + 1
	}
	return 0
}

func (c *keyClaim) withdraw() node.Op {
	return c.op(withdrawScript.Call(1, c.key, c.token), reply.Rival, quorum.Agreement)
}

func (c *keyClaim) look(place *wait.Place) node.Op {
	return c.lookWith(place, func(queue, mark string) node.Command { return lookScript.Call(3, c.key, queue, mark) })
}

// lookWith adds the place to a look. After an error it asks again with the lock's own key in
// place of the others, since an ACL or a proxy may allow only that.
func (c *keyClaim) lookWith(place *wait.Place, command func(queue, mark string) node.Command) node.Op {
	m := c.m
	cmd := command(m.lock.QueueKey(), format.MarkKey(m.lock.Key))
	if place != nil {
		score := float64(place.Since.UnixMicro())
		if place.Overtaken {
			score += 0.5 // which tells the scripts, and hardly changes the order
		}
		cmd.Args = append(cmd.Args, m.lock.Channel(m.r.channel), score, place.QueueTTL.Milliseconds(), max(1, place.MarkTTL.Milliseconds()))
	}
	op := c.op(cmd, reply.Look, quorum.Vacancy)
	op.Again = func(afterError bool) node.Command {
		if afterError {
			return command(c.key, c.key)
		}
		return cmd
	}
	return op
}

// permitClaim is the claim of an ordinary lock on the key of one slot. It looks at all slots.
type permitClaim struct{ *keyClaim }

func (c permitClaim) look(place *wait.Place) node.Op {
	return c.lookWith(place, func(queue, _ string) node.Command {
		keys := make([]any, c.m.lock.Slots, c.m.lock.Slots+5)
		for slot := range keys {
			keys[slot] = c.m.lock.SlotKey(slot)
		}
		return surveyScript.Call(len(keys)+1, append(keys, queue)...)
	})
}

// readerClaim is the claim of one reader.
type readerClaim struct {
	*keyClaim
	since time.Time // when the call began; it yields to writers that have waited longer
}

func (c *readerClaim) script(s *node.Script, args ...any) node.Command {
	return c.scriptWith(format.QueueKey(c.key), format.MarkKey(c.key), s, args...)
}

// scriptWith can give the lock's key in place of the queue and the mark. While a cluster moves
// a slot, it refuses a script that names keys of which only some exist.
func (c *readerClaim) scriptWith(queue, mark string, s *node.Script, args ...any) node.Command {
	return s.Call(4, append([]any{c.key, format.ReadersKey(c.key), queue, mark, c.token}, args...)...)
}

func (c *readerClaim) acquire() node.Op {
	command := func(repeat bool) node.Command {
		return c.script(readerAcquireScript, c.m.ttl.Milliseconds(), c.since.UnixMicro(), repeat)
	}
	op := c.vote(command(false), quorum.Acquire)
	op.Again = func(bool) node.Command { return command(true) }
	return op
}

func (c *readerClaim) extend() node.Op {
	return c.vote(c.scriptWith(c.key, c.key, readerExtendScript, c.m.ttl.Milliseconds()), quorum.Renew)
}

// repair acquires as a caller older than any writer.
func (c *readerClaim) repair() node.Op {
	return c.op(c.script(readerAcquireScript, c.m.ttl.Milliseconds(), 0, false), nil, nil)
}

func (c *readerClaim) release(terms releaseTerms) node.Op {
	return c.removal(func(afterError bool) node.Command {
		if afterError {
			return c.scriptWith(c.key, c.key, readerReleaseScript, millisecondsUntil(terms.keepUntil))
		}
		return c.script(readerReleaseScript, millisecondsUntil(terms.keepUntil))
	})
}

// withdraw is a look, which removes a reader's token if it has one.
func (c *readerClaim) withdraw() node.Op {
	op := c.look(nil)
	op.Read, op.Rule = reply.Rival, quorum.Agreement
	return op
}

func (c *readerClaim) look(place *wait.Place) node.Op {
	return c.lookWith(place, func(queue, mark string) node.Command {
		return c.scriptWith(queue, mark, readerLookScript, c.since.UnixMicro())
	})
}
