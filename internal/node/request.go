package node

import (
	"crypto/fips140"
	"time"

	"github.com/redis/go-redis/v9"
)

// Script is Lua that is sent by its hash, and in full when a node lacks it.
type Script struct {
	hash, source any // boxed once, as go-redis takes them
}

// NewScript prepares a script.
func NewScript(source string) *Script {
	s := &Script{source: source}
	// SHA-1 only names the script, but GODEBUG=fips140=only would refuse it.
	fips140.WithoutEnforcement(func() { s.hash = redis.NewScript(source).Hash() })
	return s
}

// Command is a Redis command. With a Script, Args start at the number of keys.
type Command struct {
	Script *Script
	Args   []any
}

// Trace counts, for each node, the commands under one token that may have left
// something there. Each element is guarded by the mutex of its node.
type Trace []int32

// Op is a command and the terms of its delivery. It is shared between nodes,
// and read-only once sent.
type Op struct {
	Command
	// Again, if set, replaces Command when that may have run already or is overdue.
	Again func() Command
	// Key orders the Op: those with one Key reach a node in the order of Send.
	Key string
	// The Op is dropped, with no Reply, if it has not left Timeout after Start.
	Start   time.Time
	Timeout time.Duration
	// Leaves is set if the Op can leave something behind on a node.
	Leaves Trace
	// Undoes is set if the Op removes that again. It is then kept, whatever its
	// Timeout, for every node that may have received the former.
	Undoes Trace
	// Insist makes the Op wait for a node in trouble, and not be refused.
	Insist bool
}

// Deadline is the time at which the Op is overdue.
func (op *Op) Deadline() time.Time { return op.Start.Add(op.Timeout) }

// Reply is a node's answer, or the reason why there is none.
type Reply struct {
	Value any // as go-redis parsed it; nil for a nil reply
	Err   error
	// Repeated means that an earlier copy of the command may have run too.
	Repeated bool
}

// Receiver takes replies. It is called with no lock held, and must be quick.
type Receiver interface {
	Receive(node int, r Reply)
}

// Request is an Op on its way to one node, which owns it from Send on.
type Request struct {
	Op *Op
	To Receiver // nil if nobody cares

	next    *Request
	sent    bool // a copy may have run
	failed  bool // its sender has been told of a failure
	inWhole bool // the node lacks the script
}
