//go:build !race

package model

import (
	"slices"

	"github.com/redlock/redlock/internal/quorum"
)

const nodes, clients = 3, 2

// ticks is a time that is left. Every tick lowers it, down to 0.
type ticks uint8

func (t *ticks) pass() { *t -= min(*t, 1) }

// token is the value of a key: none, that of the client with the number before it, or Revoke's marker.
type token uint8

const none, revoked token = 0, clients + 1

func tokenOf(client int) token { return token(client + 1) }

type node struct {
	key       token
	life      ticks // of the key
	guardLeft ticks
	// The yes that it gave in each client's open round, or else Pending. It may have
	// restarted since.
	votes [clients]quorum.Vote
	// For each client, the time until the key behind its last counted yes expires, and whether the
	// node's last restart came before that.
	kept     [clients]ticks
	unbroken [clients]bool
}

type phase uint8

const (
	unborn phase = iota
	acquiring
	holding
	finished // it has unlocked, failed or expired
)

type client struct {
	phase phase
	valid ticks
	round ticks // the validity that its open round would give if it were won now; 0 if there is none
}

type state struct {
	nodes   [nodes]node
	clients [clients]client
}

func (s state) twoHolders() bool { return s.clients[0].valid > 0 && s.clients[1].valid > 0 }

// fingerprint packs s into four bits for each number. It sorts the nodes, since it does not
// matter which is which.
func (s *state) fingerprint() (f fingerprint) {
	for i, n := range &s.nodes {
		f[i] = uint32(n.key)<<16 | uint32(n.life)<<12 | uint32(n.guardLeft)<<8 | uint32(n.votes[0])<<4 | uint32(n.votes[1])
		for c := range clients {
			if f[i] = f[i]<<5 | uint32(n.kept[c])<<1; n.unbroken[c] {
				f[i]++
			}
		}
	}
	slices.Sort(f[:nodes])
	for _, c := range &s.clients {
		f[nodes] = f[nodes]<<12 | uint32(c.phase)<<8 | uint32(c.valid)<<4 | uint32(c.round)
	}
	return f
}

type fingerprint [nodes + 1]uint32

// rules is what the tests vary.
type rules struct {
	ttl            ticks
	guarded        bool
	acquire, renew quorum.Rule
	anyEarlierYes  bool        // lets a guarded node renew, however long ago its key expired
	revoke         func(*node) // what Revoke does where it finds the token
}

// action is one kind of step, by client c, on node n, or both. It changes nothing if it does not apply.
type action struct {
	name           string
	client, onNode bool // which of c and n it uses
	apply          func(r *rules, s *state, c, n int)
}

var actions = []action{
	{"time passes", false, false, func(r *rules, s *state, _, _ int) { r.tick(s) }},
	// A failover is the same as a restart: the server that takes over may or may not have the key.
	{"a restart loses the key", false, true, func(r *rules, s *state, _, n int) {
		s.nodes[n].key, s.nodes[n].life = none, 0
		r.restart(&s.nodes[n])
	}},
	{"a restart keeps the key", false, true, func(r *rules, s *state, _, n int) { r.restart(&s.nodes[n]) }},

	{"begins to acquire or renew", true, false, func(r *rules, s *state, c, _ int) {
		if cl := &s.clients[c]; cl.phase == unborn || cl.phase == holding {
			s.closeRound(c)
			cl.phase, cl.round = max(cl.phase, acquiring), r.ttl
		}
	}},
	{"wins its round", true, false, func(r *rules, s *state, c, _ int) {
		if cl := &s.clients[c]; cl.round > 0 && r.mayWin(s, c) {
			cl.phase, cl.valid = holding, max(cl.valid, cl.round)
			s.closeRound(c)
		}
	}},
	{"unlocks or gives up", true, false, func(_ *rules, s *state, c, _ int) { s.finish(c) }},

	// While the client acquires, this is a vote, and a repeat accepts its own token.
	// Later it is a repair, or a SET that comes late.
	{"SET NX", true, true, func(r *rules, s *state, c, n int) {
		if nd := &s.nodes[n]; nd.key == none && s.clients[c].phase != unborn {
			nd.key, nd.life = tokenOf(c), r.ttl
		}
		if s.clients[c].phase == acquiring {
			r.vote(s, c, n)
		}
	}},
	{"extension", true, true, func(r *rules, s *state, c, n int) {
		if s.clients[c].phase >= holding && s.nodes[n].key == tokenOf(c) {
			s.nodes[n].life = r.ttl
			r.vote(s, c, n)
		}
	}},
	{"release", true, true, func(_ *rules, s *state, c, n int) {
		if nd := &s.nodes[n]; s.clients[c].phase == finished && nd.key == tokenOf(c) {
			nd.key, nd.life = none, 0
		}
	}},
	// Revoke can also lengthen a key's life, as an extension before it does. And to delete a
	// minimum hold is a release that comes late.
	{"is revoked", true, true, func(r *rules, s *state, c, n int) {
		if nd := &s.nodes[n]; nd.key == tokenOf(c) {
			r.revoke(nd)
		}
	}},
}

func (r *rules) restart(n *node) {
	n.guardLeft = r.ttl
	for c, left := range n.kept {
		n.unbroken[c] = left > 0
	}
}

func (r *rules) tick(s *state) {
	for n := range s.nodes {
		nd := &s.nodes[n]
		if nd.guardLeft.pass(); nd.guardLeft == 0 {
			nd.unbroken = [clients]bool{}
		}
		for c := range nd.kept {
			if !r.anyEarlierYes {
				nd.kept[c].pass()
			}
		}
		if nd.life.pass(); nd.life == 0 {
			nd.key = none
		}
	}
	for c := range s.clients {
		cl := &s.clients[c]
		cl.valid.pass()
		cl.round.pass()
		if cl.phase == acquiring && cl.round == 0 || cl.phase == holding && cl.valid == 0 {
			s.finish(c)
		}
	}
}

func (s *state) closeRound(c int) {
	s.clients[c].round = 0
	for n := range s.nodes {
		s.nodes[n].votes[c] = quorum.Pending
	}
}

func (s *state) finish(c int) {
	s.closeRound(c)
	s.clients[c] = client{phase: finished}
	for n := range s.nodes {
		s.nodes[n].kept[c], s.nodes[n].unbroken[c] = 0, false
	}
}

// vote records the yes of a node that has c's token, if c has a round open.
func (r *rules) vote(s *state, c, n int) {
	if nd := &s.nodes[n]; s.clients[c].round > 0 && nd.key == tokenOf(c) {
		renewsUnbroken := s.clients[c].phase == holding && nd.unbroken[c]
		if r.guarded && nd.guardLeft > 0 && !renewsUnbroken {
			nd.votes[c] = quorum.Yes.Guarded()
		} else {
			nd.votes[c], nd.kept[c] = quorum.Yes, max(nd.kept[c], s.clients[c].round)
		}
	}
}

// mayWin reports whether c's round is won with anything that the other nodes may have answered.
func (r *rules) mayWin(s *state, c int) bool {
	rule := r.renew
	if s.clients[c].phase == acquiring {
		rule = r.acquire
	}
	var wins func(n int, t quorum.Tally) bool
	wins = func(n int, t quorum.Tally) bool {
		if n == nodes {
			return rule(t, nil) == quorum.Won
		}
		votes := []quorum.Vote{quorum.Pending, quorum.No, quorum.No.Guarded(), quorum.Failed}
		if yes := s.nodes[n].votes[c]; yes != quorum.Pending {
			votes = append(votes[:0], yes)
		}
		return slices.ContainsFunc(votes, func(v quorum.Vote) bool {
			with := t
			with[v]++
			return wins(n+1, with)
		})
	}
	return wins(0, quorum.Tally{})
}
