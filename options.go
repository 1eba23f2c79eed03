package redlock

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/quorum"
	"github.com/redlock/redlock/internal/wait"
)

const (
	minTTL  = 10 * time.Millisecond
	forever = time.Duration(math.MaxInt64)
)

// Option configures a [Redlock]. A bad one makes [New] or [Open] return [ErrInvalid].
type Option interface {
	apply(*config)
}

// MutexOption configures a [Mutex]. Given to [New], it sets the default for
// every Mutex. A bad one makes every attempt to lock return [ErrInvalid].
type MutexOption interface {
	Option
	applyToMutex(*settings)
}

// config is what a Redlock's options set.
type config struct {
	defaults         settings
	prefix           string
	noGuard          bool
	strictGuard      bool
	maxTTL           time.Duration // of the strict guard
	observer         func(Event)
	contextObservers []func(context.Context, Event)
}

// settings is what a Mutex's options set.
type settings struct {
	ttl           time.Duration
	timeout       time.Duration
	timeoutSet    bool
	driftFactor   float64
	retryDelay    wait.Delay
	maxWait       time.Duration
	maxExtensions int
	minHold       time.Duration
	owner         string
	minUptime     int64 // the seconds for which a node must have been in charge to vote; 0 with no guard
}

type option func(*config)

func (o option) apply(c *config) { o(c) }

type mutexOption func(*settings)

func (o mutexOption) apply(c *config)          { o(&c.defaults) }
func (o mutexOption) applyToMutex(s *settings) { o(s) }

// WithTTL sets how long a lock lasts unless it is extended, and so how long a
// crashed holder blocks it. The default is 10 s and the least 10 ms. Fractions
// of a millisecond are dropped.
func WithTTL(d time.Duration) MutexOption {
	return mutexOption(func(s *settings) { s.ttl = d })
}

// WithNodeTimeout sets how long a call waits for a node. It must be positive and
// below the TTL. The default is TTL/20, kept within 50 ms to 1 s and at most TTL/2.
//
// After half a second with no command, every call but Unlock gives a majority up to 3.5 times as
// long, since it may need new connections.
//
// Calls return once a majority has answered, so a generous timeout costs little,
// while a tight one fails on cold TLS connections and throttled CPUs. It does not
// bound the renewals of [Mutex.KeepAlive], which wait for as long as the hold is valid.
func WithNodeTimeout(d time.Duration) MutexOption {
	return mutexOption(func(s *settings) { s.timeout, s.timeoutSet = d, true })
}

// WithDriftFactor sets the share of the TTL that is given up because clocks run
// at different rates: drift = TTL × f + 2 ms. The default is 0.01. It must be at
// least 0, and leave some validity.
func WithDriftFactor(f float64) MutexOption {
	return mutexOption(func(s *settings) { s.driftFactor = f })
}

// WithRetryDelay sets the range of the random pause between the polls of a
// [Mutex.Lock] that is not woken by a release. The default is 50 ms to 250 ms,
// and 0 < minimum ≤ maximum. Pauses are stretched so that one Redlock polls about
// 1,000 times a second at most. Its callers that wait for one name share their polls and
// attempts, which have the options of the first, and whose failures count for them all.
//
// Without this option, a waiter that a release would wake pauses for 1.5 s once it has seen
// the same holder for about 5 s. It still polls when the key expires, but can find another
// library's release that much later. A waiter for a permit does not slow down.
func WithRetryDelay(minimum, maximum time.Duration) MutexOption {
	return mutexOption(func(s *settings) { s.retryDelay = wait.Delay{Min: minimum, Max: maximum} })
}

// WithMaxWait bounds how long [Mutex.Lock] and [Mutex.Do] wait for the lock. Unlike a
// deadline on Do's context, it does not bound the work. d must be positive, and the
// default is no bound. With it, Lock also waits through an outage of over 10 s.
// TryLock, TryDo and Adopt ignore it.
//
// The error after d matches no context error. It is the last reason known, such as
// [ErrTaken], or [ErrNoQuorum] if the nodes have not answered yet.
func WithMaxWait(d time.Duration) MutexOption {
	return mutexOption(func(s *settings) { s.maxWait = d })
}

// WithMaxExtensions limits the successful extensions of one hold, so that a stuck
// holder cannot keep the lock for ever. The default, 100,000, is nearly four days
// of [Mutex.KeepAlive] at the default TTL. Zero allows none.
func WithMaxExtensions(n int) MutexOption {
	return mutexOption(func(s *settings) { s.maxExtensions = n })
}

// WithMinHold makes [Mutex.Unlock] leave the lock taken until d after it was
// acquired, so that a short job runs once on replicas whose timers differ by less
// than d. Unlock does not wait for that.
//
// d may be longer than the TTL. But only Unlock sets it, so a holder that crashes frees the
// lock after its TTL. And the restart guard covers only the TTL: if a restart or a failover loses
// a longer minimum hold, the lock can come free early.
func WithMinHold(d time.Duration) MutexOption {
	return mutexOption(func(s *settings) { s.minHold = d })
}

// WithOwner adds a label of up to 256 bytes, such as a host name, to the random
// token. [Redlock.Inspect] shows it. It grants nothing: two Mutexes with the same
// label exclude each other like any others.
//
// With [Open] the default is HOST:PID, and an empty label stores none. With [New] there
// is none by default, since a label costs about 15% of the highest rate of locking.
func WithOwner(label string) MutexOption {
	return mutexOption(func(s *settings) { s.owner = label })
}

// WithKeyPrefix puts s before every name to form its key, and before the channel
// on which waiters are woken.
func WithKeyPrefix(s string) Option {
	return option(func(c *config) { c.prefix = s })
}

// WithRestartGuard makes the restart guard strict.
//
// The guard is on by default. A server that has restarted, or has taken over in a failover, may lack
// locks. So it gets no vote until it has been in charge for the lock's TTL plus drift, and up to two
// seconds more. While that leaves no majority, calls fail with [ErrGuarded]. By default three kinds of
// server vote at once: those with which a new set first starts, those that [Redlock.Trust] vouches
// for, and those that cannot give INFO. That leaves gaps, which docs/safety.md lists: above all, a
// client with a shorter TTL than the holder's counts a server too soon, and a new process can take a
// restart of all nodes for a first start.
//
// The strict guard closes those two. Every server waits for maxTTL, a new one too, and must allow
// INFO. maxTTL is the longest TTL of any client of these nodes, and all of them need this
// option. A longer TTL, the default included, is invalid.
func WithRestartGuard(maxTTL time.Duration) Option {
	return option(func(c *config) { c.strictGuard, c.maxTTL = true, maxTTL })
}

// WithoutRestartGuard lets a server vote as soon as it is in charge. One failover can then give two
// holders. So can one restart, unless the node has "appendfsync always" or stays down for the longest TTL.
// Together with [WithRestartGuard] it is invalid.
func WithoutRestartGuard() Option {
	return option(func(c *config) { c.noGuard = true })
}

// WithObserver has fn called for every [Event]. It is called synchronously, from
// any goroutine, with no internal lock held, and must be quick. It replaces an
// earlier WithObserver; [WithContextObserver] adds to it. A nil fn does nothing.
func WithObserver(fn func(Event)) Option {
	return option(func(c *config) { c.observer = fn })
}

// WithContextObserver adds an observer like that of [WithObserver], each time it is
// given. A lock's events, its renewals too, come with the values of the context of the
// call that acquired it, or failed to; that context never ends. A node's events come
// with the background context. A nil fn does nothing.
func WithContextObserver(fn func(context.Context, Event)) Option {
	return option(func(c *config) {
		if fn != nil {
			c.contextObservers = append(c.contextObservers, fn)
		}
	})
}

var errNilOption = errors.New("an option is nil")

func newConfig(opts []Option) (config, error) {
	c := config{defaults: settings{
		ttl:           10 * time.Second,
		driftFactor:   0.01,
		maxWait:       forever,
		retryDelay:    wait.Delay{Min: 50 * time.Millisecond, Max: 250 * time.Millisecond, Standby: 1500 * time.Millisecond},
		maxExtensions: 100_000,
	}}
	for _, o := range opts {
		if o == nil {
			return c, errNilOption
		}
		o.apply(&c)
	}
	if c.noGuard && c.strictGuard {
		return c, errors.New("WithRestartGuard and WithoutRestartGuard contradict each other")
	}
	// The shortest name shows whether the prefix leaves room for any.
	if err := format.CheckKey(c.prefix, "x", false); err != nil {
		return c, err
	}
	return c, c.complete(&c.defaults, nil)
}

// complete applies opts to s, derives what they left open, and checks the result.
func (c *config) complete(s *settings, opts []MutexOption) error {
	for _, o := range opts {
		if o == nil {
			return errNilOption
		}
		o.applyToMutex(s)
	}
	if s.ttl < minTTL {
		return fmt.Errorf("TTL %v is below %v", s.ttl, minTTL)
	}
	s.ttl = s.ttl.Truncate(time.Millisecond)
	if !s.timeoutSet {
		s.timeout = min(max(s.ttl/20, 50*time.Millisecond), time.Second, s.ttl/2)
	}
	driftInRange := s.driftFactor >= 0 && s.driftFactor < 1 // false for NaN
	switch {
	case c.strictGuard && s.ttl > c.maxTTL:
		return fmt.Errorf("TTL %v is longer than the restart guard's maxTTL %v", s.ttl, c.maxTTL)
	case s.timeout <= 0 || s.timeout >= s.ttl:
		return fmt.Errorf("node timeout %v must be positive and below the TTL %v", s.timeout, s.ttl)
	case !driftInRange:
		return fmt.Errorf("drift factor %v must be at least 0 and below 1", s.driftFactor)
	case s.ttl <= s.drift():
		return fmt.Errorf("drift factor %v leaves no validity of the TTL %v", s.driftFactor, s.ttl)
	case s.retryDelay.Min <= 0 || s.retryDelay.Min > s.retryDelay.Max:
		return fmt.Errorf("retry delay %v to %v must be positive and in order", s.retryDelay.Min, s.retryDelay.Max)
	case s.maxWait <= 0:
		return fmt.Errorf("maximum wait %v must be positive", s.maxWait)
	case s.maxExtensions < 0:
		return fmt.Errorf("limit of %d extensions is negative", s.maxExtensions)
	case s.minHold < 0:
		return fmt.Errorf("minimum hold %v is negative", s.minHold)
	case len(s.owner) > format.MaxOwner:
		return fmt.Errorf("owner label is longer than %d bytes", format.MaxOwner)
	}
	if !c.noGuard {
		s.minUptime = quorum.MinUptime(max(s.ttl, c.maxTTL), s.driftFactor)
	}
	return nil
}

func (s *settings) drift() time.Duration { return quorum.Drift(s.ttl, s.driftFactor) }

// sameOptions reports whether an attempt made with other would serve as well.
func (s *settings) sameOptions(other settings) bool {
	other.maxWait = s.maxWait
	return other == *s
}

// boundsWait reports whether WithMaxWait applies to a call.
func (s *settings) boundsWait(mode mode) bool { return s.maxWait != forever && mode == blocking }

// limitWait returns the context of a call's wait, which ends after WithMaxWait if that applies.
func (s *settings) limitWait(ctx context.Context, mode mode) (context.Context, context.CancelFunc) {
	if !s.boundsWait(mode) {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, s.maxWait)
}
