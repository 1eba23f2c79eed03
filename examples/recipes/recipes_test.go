package recipes_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

func start() *redlocktest.Nodes {
	nodes, err := redlocktest.Start(5)
	must(err)
	return nodes
}

func restartMajority(nodes *redlocktest.Nodes) {
	for i := range 3 {
		nodes.Node(i).Restart()
	}
}

func open(clients []*redis.Client, opts ...redlock.Option) *redlock.Redlock {
	locks, err := redlock.New(clients, opts...)
	must(err)
	return locks
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func status(h http.Handler) int {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?cart=7", nil))
	return w.Code
}

func Example_boundedWait() {
	nodes := start()
	defer nodes.Close()
	locks := open(nodes.Clients())
	defer locks.Close()
	checkOut := func(ctx context.Context, _ string) error { // it charges, and then needs another lock
		return locks.NewMutex("stock").TryDo(ctx, context.Cause)
	}

	handler := func(w http.ResponseWriter, r *http.Request) {
		cart := r.FormValue("cart")
		mu := locks.NewMutex("cart:"+cart, redlock.WithMaxWait(2*time.Second))
		switch err := mu.Do(r.Context(), func(ctx context.Context) error { return checkOut(ctx, cart) }); {
		case err == nil:
			w.WriteHeader(http.StatusNoContent)
		case errors.Is(err, redlock.ErrNoQuorum):
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		case errors.Is(err, redlock.ErrTaken):
			http.Error(w, "the cart is busy", http.StatusConflict)
		default:
			log.Print(err) // it can name the nodes, so it is not for the client
			http.Error(w, "the checkout failed", http.StatusInternalServerError)
		}
	}

	fmt.Println("free:", status(http.HandlerFunc(handler)))
	must(locks.NewMutex("stock").Lock(context.Background()))
	fmt.Println("the work met a busy lock:", status(http.HandlerFunc(handler)))
	must(locks.NewMutex("cart:7").Lock(context.Background()))
	fmt.Println("taken:", status(http.HandlerFunc(handler)))
	restartMajority(nodes)
	fmt.Println("after a restart:", status(http.HandlerFunc(handler)))
	// Output:
	// free: 204
	// the work met a busy lock: 500
	// taken: 409
	// after a restart: 503
}

func Example_readiness() {
	nodes := start()
	defer nodes.Close()
	locks := open(nodes.Clients())
	defer locks.Close()

	ready := func(w http.ResponseWriter, r *http.Request) {
		if err := locks.Ping(r.Context()); err != nil {
			http.Error(w, "no majority of the lock nodes answers", http.StatusServiceUnavailable)
		}
	}

	for i := range 3 {
		nodes.Node(i).Stop()
		fmt.Printf("%d of 5 down: %d\n", i+1, status(http.HandlerFunc(ready)))
	}
	// Output:
	// 1 of 5 down: 200
	// 2 of 5 down: 200
	// 3 of 5 down: 503
}

func Example_shutdown() {
	nodes := start()
	defer nodes.Close()
	var addrs []string
	for i := range 5 {
		addrs = append(addrs, nodes.Node(i).Addr())
	}
	locks, openErr := redlock.Open(strings.Join(addrs, ","))
	must(openErr)
	successor := open(nodes.Clients())
	defer successor.Close()
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	server := web.Config
	ctx, terminate := context.WithCancel(context.Background()) // stands in for the signal
	defer terminate()
	export := func(ctx context.Context) error {
		terminate()
		time.Sleep(50 * time.Millisecond)
		fmt.Println("after the signal, the job's context:", ctx.Err())
		fmt.Println("it has its lock:", errors.Is(successor.NewMutex("export").TryLock(ctx), redlock.ErrTaken))
		return ctx.Err()
	}

	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	grace, cancel := context.WithCancel(context.Background())
	defer cancel()
	var jobs sync.WaitGroup
	jobs.Go(func() {
		mu := locks.NewMutex("export")
		if mu.Lock(ctx) == nil { // the signal ends the wait, but not the work
			err := export(mu.KeepAlive(grace))
			log.Print("export: ", errors.Join(err, mu.Unlock(grace)))
		}
	})

	<-ctx.Done()
	time.AfterFunc(20*time.Second, cancel)
	err := server.Shutdown(grace) // requests and jobs finish, and release their locks
	jobs.Wait()
	err = errors.Join(err, locks.Close()) // the last releases reach the slower nodes

	must(err)
	fmt.Println("the successor's TryLock:", successor.NewMutex("export").TryLock(context.Background()))
	// Output:
	// after the signal, the job's context: <nil>
	// it has its lock: true
	// the successor's TryLock: <nil>
}

func Example_consumer() {
	nodes := start()
	defer nodes.Close()
	locks := open(nodes.Clients())
	defer locks.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	terms := 0
	consume := func(context.Context) error {
		if terms++; terms == 2 {
			cancel()
		}
		fmt.Println("term", terms)
		return errors.New("the broker has hung up")
	}

	for ctx.Err() == nil {
		err := locks.NewMutex("consumer").Lead(ctx, consume)
		if errors.Is(err, redlock.ErrClosed) {
			break
		}
		if ctx.Err() == nil {
			log.Print("the consumer has stopped: ", err)
			time.Sleep(time.Second) // lets another replica take over
		}
	}

	// Output:
	// term 1
	// term 2
}

func Example_leader() {
	nodes := start()
	defer nodes.Close()
	locks := open(nodes.Clients())
	defer locks.Close()
	var serve func(context.Context) error

	var leading atomic.Int64 // export it as a gauge
	stand := func(ctx context.Context, myAddr string) error {
		return locks.NewMutex("leader", redlock.WithOwner(myAddr)).Lead(ctx, func(ctx context.Context) error {
			leading.Add(1)
			defer leading.Add(-1)
			return serve(ctx)
		})
	}
	findLeader := func(ctx context.Context) (addr string, found bool, err error) {
		addr, _, err = locks.Holder(ctx, "leader")
		return addr, addr != "", err
	}

	show := func(ctx context.Context) error {
		addr, found, err := findLeader(ctx)
		fmt.Printf("gauge %d, leader %q, found %t\n", leading.Load(), addr, found)
		return err
	}
	serve = show
	must(stand(context.Background(), "10.0.0.7:8080"))
	must(show(context.Background()))
	// Output:
	// gauge 1, leader "10.0.0.7:8080", found true
	// gauge 0, leader "", found false
}

func Example_rateLimit() {
	nodes := start()
	defer nodes.Close()
	locks := open(nodes.Clients())
	defer locks.Close()
	callPartner := context.Cause

	limited := func(ctx context.Context) error {
		return locks.NewPermit("partner-api", 10, redlock.WithMinHold(time.Second)).Do(ctx, callPartner)
	}

	began := time.Now()
	for range 11 {
		must(limited(context.Background()))
	}
	fmt.Println("eleven calls take a second:", time.Since(began) >= time.Second)
	// Output: eleven calls take a second: true
}

func Example_cron() {
	nodes := start()
	defer nodes.Close()
	locks := open(nodes.Clients(), redlock.WithRestartGuard(30*time.Second)) // far shorter than the minimum hold
	defer locks.Close()
	sendUnsentInvoices := func(ctx context.Context) error {
		fmt.Println("sending invoices")
		return locks.NewMutex("customer:3").TryDo(ctx, context.Cause)
	}

	const period = time.Hour
	onTick := func(ctx context.Context) error {
		mu := locks.NewMutex("cron:invoices", redlock.WithMinHold(period*9/10))
		err := mu.TryDo(ctx, sendUnsentInvoices)
		if errors.Is(err, redlock.ErrTaken) {
			return nil // another replica has this tick
		}
		return err
	}

	for range 3 { // the timers of three replicas
		must(onTick(context.Background()))
	}

	nodes.Expire("cron:invoices") // the next tick
	must(locks.NewMutex("customer:3").Lock(context.Background()))
	if inner, ok := errors.AsType[*redlock.Error](onTick(context.Background())); ok {
		fmt.Println("the job failed on the lock", inner.Name)
	}

	nodes.Expire("cron:invoices")
	restartMajority(nodes)
	fmt.Println("the missed tick is reported:", errors.Is(onTick(context.Background()), redlock.ErrGuarded))
	// Output:
	// sending invoices
	// sending invoices
	// the job failed on the lock customer:3
	// the missed tick is reported: true
}

func Example_kinds() {
	nodes := start()
	defer nodes.Close()
	locks := open(nodes.Clients())
	defer locks.Close()

	writer := locks.NewMutex("catalog")
	reader := locks.NewReadMutex("catalog")
	accounts := locks.NewMultiMutex([]string{"account:7", "account:9"})
	permit := locks.NewPermit("partner-api", 10)

	ctx := context.Background()
	must(errors.Join(reader.Lock(ctx), accounts.Lock(ctx), permit.Lock(ctx)))
	fmt.Println("the reader keeps the writer out:", errors.Is(writer.TryLock(ctx), redlock.ErrTaken))
	// Output: the reader keeps the writer out: true
}
