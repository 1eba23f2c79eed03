package redlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// start returns a Redlock on five in-memory nodes.
func start(opts ...redlock.Option) (locks *redlock.Redlock, stop func()) {
	nodes, err := redlocktest.Start(5)
	must(err)
	locks, err = redlock.New(nodes.Clients(), append(opts, redlock.WithNodeTimeout(5*time.Second))...)
	must(err)
	return locks, func() {
		must(locks.Close())
		nodes.Close()
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ship(ctx context.Context, order int) error {
	fmt.Println("shipping order", order)
	return ctx.Err()
}

func shipOnce(ctx context.Context, nodes string) error {
	// nodes lists five independent Redis masters: "host1:6379, rediss://:password@host2:6380, ..."
	locks, err := redlock.Open(nodes) // one for the whole process
	if err != nil {
		return err
	}
	defer locks.Close()

	return locks.NewMutex("order:42").Do(ctx, func(ctx context.Context) error {
		return ship(ctx, 42) // the lock is renewed meanwhile; ctx ends if it is lost
	})
}

func Example() {
	nodes, err := redlocktest.Start(5)
	must(err)
	defer nodes.Close()
	var addrs []string
	for i := range 5 {
		addrs = append(addrs, nodes.Node(i).Addr())
	}
	must(shipOnce(context.Background(), strings.Join(addrs, ",")))
	// Output: shipping order 42
}

func shipInSteps(ctx context.Context, locks *redlock.Redlock) (err error) {
	m := locks.NewMutex("order:42", redlock.WithTTL(30*time.Second))
	if err := m.Lock(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Unlock(ctx)) }() // ErrLost: the work overran

	if err := m.Extend(ctx); err != nil { // before each long step
		return err
	}
	step, cancel := context.WithDeadline(ctx, m.Until()) // the lock is safe until then
	defer cancel()
	return ship(step, 42)
}

func ExampleMutex_Lock() {
	locks, stop := start()
	defer stop()
	must(shipInSteps(context.Background(), locks))
	// Output: shipping order 42
}

func ExampleMutex_TryLock() {
	locks, stop := start()
	defer stop()
	for range 2 {
		switch err := locks.NewMutex("report").TryLock(context.Background()); {
		case err == nil:
			fmt.Println("got it")
		case errors.Is(err, redlock.ErrTaken):
			fmt.Println("somebody else has it")
		default:
			fmt.Println("cannot tell:", err)
		}
	}
	// Output:
	// got it
	// somebody else has it
}

func ExampleMutex_KeepAlive() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	m := locks.NewMutex("leader")
	must(m.Lock(ctx))
	leading := m.KeepAlive(ctx)
	fmt.Println("while locked:", context.Cause(leading))
	must(m.Unlock(ctx))
	fmt.Println("after Unlock:", context.Cause(leading))
	// Output:
	// while locked: <nil>
	// after Unlock: context canceled
}

func ExampleMutex_Fence() {
	locks, stop := start()
	defer stop()

	var highest int64 // the resource keeps this with its data
	m := locks.NewMutex("account:7")
	for range 2 {
		must(m.Do(context.Background(), func(ctx context.Context) error {
			fence, err := m.Fence(ctx)
			if err != nil {
				return err
			}
			fmt.Println("write accepted:", fence >= highest)
			highest = max(highest, fence)
			return nil
		}))
	}
	// Output:
	// write accepted: true
	// write accepted: true
}

func ExampleRedlock_Inspect() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	must(locks.NewMutex("report", redlock.WithOwner("worker-3")).Lock(ctx))
	status, err := locks.Inspect(ctx, "report")
	must(err)
	fmt.Println(status.Held, status.Owner)
	// Output: true worker-3
}

func ExampleWithObserver() {
	locks, stop := start(redlock.WithObserver(func(e redlock.Event) { fmt.Println(e.Kind, e.Name) }))
	defer stop()
	must(locks.NewMutex("order:42").Do(context.Background(), func(ctx context.Context) error { return ship(ctx, 42) }))
	// Output:
	// acquired order:42
	// shipping order 42
	// released order:42
}

func ExampleError() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	must(locks.NewMutex("report").Lock(ctx))
	var detail *redlock.Error
	if err := locks.NewMutex("report").TryLock(ctx); errors.As(err, &detail) {
		fmt.Printf("%s %s: %v, on %d nodes\n", detail.Op, detail.Name, detail.Err, len(detail.Nodes))
	}
	// Output: lock report: lock is taken, on 5 nodes
}

func ExampleWithMaxWait() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()
	must(locks.NewMutex("order:42").Lock(ctx)) // somebody else has it

	// The limit is on the wait alone. The work could take as long as it needs.
	m := locks.NewMutex("order:42", redlock.WithMaxWait(time.Second))
	err := m.Do(ctx, func(ctx context.Context) error { return ship(ctx, 42) })
	fmt.Println("still taken:", errors.Is(err, redlock.ErrTaken))
	// Output: still taken: true
}

func ExampleMutex_TryDo() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()
	must(locks.NewMutex("order:2").Lock(ctx)) // somebody else is on this one

	for order := 1; order <= 3; order++ {
		m := locks.NewMutex(fmt.Sprint("order:", order))
		err := m.TryDo(ctx, func(ctx context.Context) error { return ship(ctx, order) })
		if errors.Is(err, redlock.ErrTaken) {
			fmt.Println("skipping order", order)
			continue
		}
		must(err)
	}
	// Output:
	// shipping order 1
	// skipping order 2
	// shipping order 3
}

// ErrGuarded tells nodes that have just restarted from a lock that somebody holds.
func ExampleWithRestartGuard() {
	nodes, err := redlocktest.Start(5)
	must(err)
	defer nodes.Close()
	locks, err := redlock.New(nodes.Clients(), redlock.WithRestartGuard(time.Minute), redlock.WithTTL(time.Minute))
	must(err)
	defer locks.Close()

	for i := range 5 {
		nodes.Node(i).Restart()
	}
	switch err := locks.NewMutex("report").TryLock(context.Background()); {
	case errors.Is(err, redlock.ErrGuarded): // it matches ErrNoQuorum too, so it comes first
		fmt.Println("the restart guard is in the way")
	case errors.Is(err, redlock.ErrTaken):
		fmt.Println("somebody else has it")
	}
	// Output: the restart guard is in the way
}

func ExampleRedlock_Ping() {
	nodes, err := redlocktest.Start(5)
	must(err)
	defer nodes.Close()
	locks, err := redlock.New(nodes.Clients())
	must(err)
	defer locks.Close()

	for i := range 3 {
		nodes.Node(i).Stop()
		fmt.Printf("%d of 5 down, ready: %v\n", i+1, locks.Ping(context.Background()) == nil)
	}
	// Output:
	// 1 of 5 down, ready: true
	// 2 of 5 down, ready: true
	// 3 of 5 down, ready: false
}

func ExampleRedlock_Holder() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	must(locks.NewMutex("leader", redlock.WithOwner("replica-2")).Lock(ctx))
	owner, held, err := locks.Holder(ctx, "leader")
	must(err)
	fmt.Println(held, owner)
	// Output: true replica-2
}

func ExampleWithContextObserver() {
	type requestID struct{}
	locks, stop := start(redlock.WithContextObserver(func(ctx context.Context, e redlock.Event) {
		fmt.Println(ctx.Value(requestID{}), e.Kind, e.Name)
	}))
	defer stop()

	ctx := context.WithValue(context.Background(), requestID{}, "req-7")
	must(locks.NewMutex("order:42").Do(ctx, func(ctx context.Context) error { return ship(ctx, 42) }))
	// Output:
	// req-7 acquired order:42
	// shipping order 42
	// req-7 released order:42
}

func ExampleRedlock_NewMultiMutex() {
	locks, stop := start()
	defer stop()

	balance := map[string]int{"account:7": 100, "account:9": 0}
	transfer := func(from, to string, amount int) {
		m := locks.NewMultiMutex([]string{from, to}) // in any order, with no deadlock
		must(m.Do(context.Background(), func(context.Context) error {
			balance[from] -= amount // a real store would also check m.Fence, which serves both names
			balance[to] += amount
			fmt.Println("holding", m.Names())
			return nil
		}))
	}
	transfer("account:7", "account:9", 30)
	transfer("account:9", "account:7", 10)
	fmt.Println(balance)
	// Output:
	// holding [account:7 account:9]
	// holding [account:7 account:9]
	// map[account:7:80 account:9:20]
}

func ExampleRedlock_NewReadMutex() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	first, second := locks.NewReadMutex("catalog"), locks.NewReadMutex("catalog") // one for each reader
	must(first.Lock(ctx))
	must(second.Lock(ctx))
	status, err := locks.Inspect(ctx, "catalog")
	must(err)
	fmt.Println("has readers:", status.Readers)

	writer := locks.NewMutex("catalog")
	fmt.Println("the writer is kept out:", errors.Is(writer.TryLock(ctx), redlock.ErrTaken))
	must(first.Unlock(ctx))
	must(second.Unlock(ctx))
	must(writer.Lock(ctx))
	fmt.Println("the writer is in")
	// Output:
	// has readers: true
	// the writer is kept out: true
	// the writer is in
}

func ExampleRedlock_NewPermit() {
	locks, stop := start()
	defer stop()

	for caller := 1; caller <= 3; caller++ {
		permit := locks.NewPermit("partner-api", 2) // one for each caller
		switch err := permit.TryLock(context.Background()); {
		case err == nil:
			fmt.Println("caller", caller, "has a permit")
		case errors.Is(err, redlock.ErrTaken):
			fmt.Println("caller", caller, "finds none free")
		}
	}
	// Output:
	// caller 1 has a permit
	// caller 2 has a permit
	// caller 3 finds none free
}

func ExampleMutex_Handoff() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()
	queue := make(chan string, 1) // stands in for a queue to another process

	// A request takes the lock and passes it on. The rest of the TTL must cover the journey.
	giver := locks.NewMutex("order:42")
	must(giver.Do(ctx, func(context.Context) error {
		ticket, err := giver.Handoff()
		if err == nil {
			queue <- ticket
		}
		return err
	}))
	fmt.Println("taken on the way:", errors.Is(locks.NewMutex("order:42").TryLock(ctx), redlock.ErrTaken))

	// A worker finishes the job.
	taker := locks.NewMutex("order:42")
	must(taker.Adopt(ctx, <-queue))
	must(errors.Join(ship(taker.KeepAlive(ctx), 42), taker.Unlock(ctx)))
	// Output:
	// taken on the way: true
	// shipping order 42
}

func ExampleMutex_Adopt() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	giver := locks.NewMutex("order:42")
	must(giver.Lock(ctx))
	ticket, err := giver.Handoff()
	must(err)
	must(giver.Unlock(ctx)) // releases nothing after a handoff

	for range 2 { // the queue delivers the ticket twice
		taker := locks.NewMutex("order:42")
		err := taker.Adopt(ctx, ticket)
		if errors.Is(err, redlock.ErrLost) {
			fmt.Println("the ticket is used up, or came too late")
			continue
		}
		must(err)
		must(errors.Join(ship(taker.KeepAlive(ctx), 42), taker.Unlock(ctx)))
	}
	// Output:
	// shipping order 42
	// the ticket is used up, or came too late
}

func ExampleOpen() {
	nodes, err := redlocktest.Start(3)
	must(err)
	defer nodes.Close()
	list := fmt.Sprintf("%s, %s, redis://%s", nodes.Node(0).Addr(), nodes.Node(1).Addr(), nodes.Node(2).Addr())

	locks, err := redlock.Open(list, redlock.WithTTL(time.Minute))
	must(err)
	defer locks.Close() // closes its clients too
	fmt.Println(locks.Ping(context.Background()))

	_, err = redlock.Open("10.0.0.1:6379, redis://:pass/word@10.0.0.2")
	fmt.Println(err)
	// Output:
	// <nil>
	// redlock: open: invalid input: node 2 of 2 is a malformed URL; percent-encode any punctuation in its password
}

func ExampleLocker() {
	locks, stop := start()
	defer stop()

	shipUnder := func(l redlock.Locker, order int) error {
		return l.Do(context.Background(), func(ctx context.Context) error { return ship(ctx, order) })
	}
	must(shipUnder(locks.NewMutex("order:42"), 42))
	must(shipUnder(locks.NewMultiMutex([]string{"order:43", "truck:7"}), 43))
	// Output:
	// shipping order 42
	// shipping order 43
}

func ExampleMutex_Lead() {
	locks, stop := start()
	defer stop()
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()

	err := locks.NewMutex("scheduler").Lead(ctx, func(ctx context.Context) error {
		fmt.Println("leading")
		shutDown()   // as a signal would
		<-ctx.Done() // also ends if the lock is lost, and Lead then stands again
		return nil
	})
	fmt.Println(err)
	// Output:
	// leading
	// context canceled
}

func ExampleRedlock_List() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	must(locks.NewMutex("job:report", redlock.WithOwner("worker-3")).Lock(ctx))
	must(locks.NewPermit("job:export", 4).Lock(ctx))
	must(locks.NewMutex("order:42").Lock(ctx))
	list, err := locks.List(ctx, "job:")
	must(err)
	for _, s := range list {
		fmt.Printf("%s: held %v, owner %q, permits %d\n", s.Name, s.Held, s.Owner, s.Permits)
	}
	// Output:
	// job:export: held false, owner "", permits 1
	// job:report: held true, owner "worker-3", permits 0
}

func ExampleRedlock_Revoke() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	hung := locks.NewMutex("report", redlock.WithOwner("worker-3"))
	must(hung.Lock(ctx))
	must(locks.Revoke(ctx, "report"))
	fmt.Println("lost:", errors.Is(hung.Extend(ctx), redlock.ErrLost))

	// The holder might not have noticed, so the lock stays taken until its validity has ended.
	status, err := locks.Inspect(ctx, "report")
	must(err)
	fmt.Println("revoked:", status.Revoked, "taken:", status.Held)
	// Output:
	// lost: true
	// revoked: true taken: true
}
