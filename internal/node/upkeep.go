package node

import "time"

const (
	tick       = 100 * time.Millisecond
	quietTicks = 5 // without a Send, before idle workers retire
	// A probe can hang on a dead connection for as long as go-redis likes, so a
	// few may be out at once, well apart.
	maxProbes = 3
	probeGap  = 2 * time.Second
)

// Ping is a command that only shows that a node answers. An error reply, such as
// a denial by the ACL, does that too.
var Ping = Command{Args: []any{"ping"}}

// upkeep is the state of a node's periodic work. The node's mutex guards it.
type upkeep struct {
	ticking     bool
	idleTicks   int
	probeWanted bool
	probes      int
	probedAt    time.Time
}

func (u *upkeep) quiet() bool { return u.idleTicks >= quietTicks }

// tendSoon notes that the node is in use, and starts a probe if one is due.
func (n *Node) tendSoon(now time.Time, urgent bool) {
	n.upkeep.idleTicks = 0
	n.probeIfDue(now, urgent || n.closed)
	if !n.upkeep.ticking && !n.closed {
		n.upkeep.ticking = true
		time.AfterFunc(tick, n.tend)
	}
}

// tend runs every tick while the node has anything to do. It drops overdue
// requests, probes, retires idle workers and reports changes of health.
func (n *Node) tend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		n.upkeep.ticking = false
		return
	}
	now := time.Now()
	n.queue.filter(func(r *Request) bool { return n.keep(r, now) })
	if cause := n.health.trouble(now, n.health.patience); cause != nil {
		n.health.note(cause)
	}
	n.probeIfDue(now, false)
	if n.upkeep.idleTicks++; n.upkeep.quiet() {
		n.work.Broadcast()
	}

	changes := n.health.changes
	n.health.changes = nil
	n.mu.Unlock()
	for _, cause := range changes {
		n.onChange(cause)
	}
	n.mu.Lock()

	if n.workers+n.upkeep.probes+len(n.queue.lines)+len(n.health.changes) > 0 || n.upkeep.probeWanted {
		time.AfterFunc(tick, n.tend)
		return
	}
	n.upkeep.ticking = false
	n.queue = queue{} // a map keeps the memory of its largest burst
}

// probeIfDue probes for the sake of a sender, or ever more rarely for something
// owed: go-redis logs every failed dial, and after many is slow to dial at all.
func (n *Node) probeIfDue(now time.Time, urgent bool) {
	u := &n.upkeep
	owed := n.health.failure != nil && len(n.queue.ready) > 0
	if !u.probeWanted && !owed {
		return
	}
	since := now.Sub(u.probedAt)
	gap := tick
	if !u.probeWanted && dialFailed(n.health.failure) {
		gap = max(tick, u.probedAt.Sub(n.health.outageAt)/2)
	}
	if u.probes == 0 && since < gap && !urgent {
		return
	}
	u.probeWanted = false
	if u.probes == 0 || u.probes < maxProbes && since >= probeGap {
		u.probes++
		u.probedAt = now
		go n.probe()
	}
}

func (n *Node) probe() {
	b := batch{requests: []*Request{{Op: &Op{Command: Ping}}}}
	n.mu.Lock()
	defer n.mu.Unlock()
	failure := n.fly(&b, time.Now())
	n.upkeep.probes--
	n.afterFlight(failure)
	n.callWorker()
}
