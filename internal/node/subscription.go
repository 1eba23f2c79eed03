package node

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	firstRedial  = 100 * time.Millisecond
	lastRedial   = 2 * time.Second
	deniedRedial = time.Minute
	// A subscription that has been quiet for this long is renewed, and replaced if
	// that gets no answer within as long again. Unlike PING, it needs no further permission.
	quietSubscription = 5 * time.Second
)

// Listener is told what a subscription hears. It is called with no lock held.
type Listener interface {
	// Message delivers a message from one node.
	Message(node int, payload string)
	// Subscribed says that a node now listens, after a time in which none did.
	Subscribed()
}

type subscription struct {
	group     *Group
	channel   string
	listener  Listener
	confirmed atomic.Int32 // the nodes that listen
}

// Subscribe listens to a channel on all nodes until ctx ends. Messages can be lost. It does not
// wait: on a frozen node, go-redis blocks for seconds both to subscribe and to close.
func (g *Group) Subscribe(ctx context.Context, channel string, l Listener) {
	s := &subscription{group: g, channel: channel, listener: l}
	for i := range g.nodes {
		go s.run(ctx, i)
	}
}

// Listens reports whether as many subscriptions are open as make a majority of the nodes.
func (g *Group) Listens() bool { return int(g.subscriptions.Load()) > len(g.nodes)/2 }

func (s *subscription) run(ctx context.Context, i int) {
	for pause := firstRedial; ctx.Err() == nil; pause = min(2*pause, lastRedial) {
		var worked bool
		err := recovering(func() error { return s.receive(ctx, i, &worked) })
		if worked {
			pause = firstRedial
		} else if Denied(err) {
			pause = deniedRedial
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// receive runs one subscription until it fails.
func (s *subscription) receive(ctx context.Context, i int, worked *bool) error {
	sub := s.group.nodes[i].client.Subscribe(ctx)
	hangUp := func() { _ = sub.Close() }
	defer func() {
		hangUp()
		if *worked {
			s.count(-1)
		}
	}()
	if err := sub.Subscribe(ctx, s.channel); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, hangUp)() // Receive ignores its context
	for answered := false; ; {
		// With a live context, go-redis would redial under the mutex that Close needs.
		reply, err := sub.ReceiveTimeout(endedContext, quietSubscription)
		if answered && errors.Is(err, os.ErrDeadlineExceeded) {
			err = sub.Subscribe(endedContext, s.channel)
		}
		if err != nil {
			return err
		}
		answered = reply != nil
		if msg, ok := reply.(*redis.Message); ok {
			s.listener.Message(i, msg.Payload)
		} else if !*worked {
			*worked = true
			if s.count(+1) == 1 {
				s.listener.Subscribed()
			}
		}
	}
}

func (s *subscription) count(change int32) int32 {
	s.group.subscriptions.Add(change)
	return s.confirmed.Add(change)
}
