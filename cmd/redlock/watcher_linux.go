package main

import (
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// watcher is the state of the helper that is the program's parent.
type watcher struct {
	job            tree
	program        helper
	group, session int // the command's

	overdue   atomic.Bool // the job is being killed
	ended     bool        // the program has ended
	status    int
	unsettled time.Time // settleTime counts from here

	// ending is set when the program fails, the lock is lost, or the command gets TERM or INT.
	// Then nothing that the program leaves behind may go on.
	ending  bool
	hadTerm map[proc]bool
	heard   map[syscall.Signal]time.Time // the watcher's own signals
}

// settleTime passes before the watcher deals with what the job has left behind. The job may
// have ended because of a signal to its whole group, and the order that says so comes only
// after witnessWindow. And until its exec, a new process has its parent's signal handlers,
// which would swallow a TERM.
const settleTime = witnessWindow + 300*time.Millisecond

// watch is the watcher. It kills the job when the last deadline that it was told has passed,
// or when the command is gone.
func watch(command link) {
	signals := make(chan os.Signal, 64)
	catch(signals, passedSignals...) // the program would inherit ignored ones
	w := &watcher{hadTerm: map[proc]bool{}, heard: map[syscall.Signal]time.Time{}}
	if err := w.prepare(); err != nil {
		_ = command.Encode(readiness{Failure: err.Error()})
		return
	}
	_ = command.Encode(readiness{})

	orders := make(chan order, 64)
	go w.listen(command, orders)
	w.awaitJob(orders, signals)

	o := outcome{Status: w.status, Overdue: w.overdue.Load()}
	_ = w.program.Decode(&o.StartFailure) // an exec that succeeds closes the link
	_ = command.Encode(o)
}

// prepare leaves the starter in the command's process group, and takes the watcher
// out of reach of whatever stops or kills that group.
//
// A group of its own would not do. With a parent elsewhere in the session, the job's group
// would never count as orphaned, and Ctrl-Z would stop it where no shell can continue it.
func (w *watcher) prepare() (err error) {
	w.group, w.session = syscall.Getpgrp(), sessionOf(os.Getpid())
	if w.job, err = newTree(); err != nil {
		return err
	}
	if w.program, err = startHelper(starterName, os.Environ(), dieWithParent()); err != nil {
		return err
	}
	_, err = syscall.Setsid()
	return os.NewSyscallError("setsid", err)
}

// startProgram is the starter, which becomes the program. The watcher can leave the
// session only after it has forked, and the program must not run before that.
func startProgram(watcher link) {
	var p program
	if watcher.Decode(&p) == nil {
		err := p.start(func(p program) error {
			return &fs.PathError{Op: "exec", Path: p.Path, Err: syscall.Exec(p.Path, p.Args, os.Environ())}
		})
		_ = watcher.Encode(err.Error())
	}
	os.Exit(exitCannotRun)
}

// listen starts the program, keeps the deadline, and hands on the other orders.
func (w *watcher) listen(command link, orders chan<- order) {
	defer w.kill()
	var a assignment
	if command.Decode(&a) != nil || a.Deadline.left() <= 0 {
		return
	}
	timer := time.AfterFunc(a.Deadline.left(), w.kill)
	_ = w.program.Encode(a.Program)
	for o := (order{}); command.Decode(&o) == nil; o = (order{}) {
		if o.Deadline != 0 {
			timer.Reset(o.Deadline.left())
		} else {
			orders <- o
		}
	}
}

func (w *watcher) kill() {
	w.overdue.Store(true)
	w.job.kill()
}

// awaitJob returns when no descendant is left, or only the daemons of a program that has succeeded.
func (w *watcher) awaitJob(orders <-chan order, signals <-chan os.Signal) {
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, syscall.SIGCHLD)
	var poll <-chan time.Time // nothing announces an orphan or a call of setsid
	for reap(w.noteEnd) {
		if w.ended {
			poll = time.After(50 * time.Millisecond)
			if w.ending {
				w.terminateLeftovers()
			} else if w.mayLetGo() && len(orders) == 0 {
				return
			}
		}
		select {
		case o := <-orders:
			if o.Terminate {
				w.ending = true
				w.send(syscall.SIGTERM, slices.Collect(w.job.all))
			} else {
				w.pass(o.Signal, o.GroupHasIt)
			}
		case sig := <-signals:
			w.heard[sig.(syscall.Signal)] = time.Now()
		case <-childEnded:
		case <-poll:
		}
	}
}

func (w *watcher) noteEnd(pid int, status syscall.WaitStatus) {
	if pid == w.program.Pid && !w.ended { // a later process can get the same pid
		w.ended, w.status, w.unsettled = true, exitStatus(status), time.Now()
		w.ending = w.ending || w.status != 0
	}
}

// mayLetGo reports whether only daemons have been left for settleTime.
func (w *watcher) mayLetGo() bool {
	if !w.job.hasOnly(w.isDaemon) {
		w.unsettled = time.Now()
	}
	return time.Since(w.unsettled) >= settleTime && !w.overdue.Load()
}

// isDaemon reports whether p is in neither the command's session nor one that the program made.
func (w *watcher) isDaemon(p proc) bool {
	session := sessionOf(p.pid)
	return session >= 0 && session != w.session && session != w.program.Pid
}

// pass gives a signal that the command got to the program, or after its end to the rest of
// the job. It leaves out the processes that have had the signal from its sender.
func (w *watcher) pass(sig syscall.Signal, groupHasIt bool) {
	w.ending = w.ending || stopsJob(sig)
	// A signal that reached both the group and this other session went to all, as from systemd.
	allHaveIt := groupHasIt && time.Since(w.heard[sig]) < time.Second
	var targets []proc
	for p := range w.job.all {
		group, _ := syscall.Getpgid(p.pid)
		switch {
		case allHaveIt, groupHasIt && group == w.group:
			w.noteSignal(sig, p)
		case p.pid == w.program.Pid, w.ended && (w.ending || !w.isDaemon(p)):
			targets = append(targets, p)
		}
	}
	w.send(sig, targets)
}

// terminateLeftovers sends TERM to the processes that have not had it, settleTime after the first
// of them appears. It spares the descendants of those that have, since they may be cleaning up.
func (w *watcher) terminateLeftovers() {
	leftovers := slices.Collect(tree{w.job.root, w.hadTerm}.all)
	if len(leftovers) == 0 || time.Since(w.unsettled) >= settleTime {
		w.send(syscall.SIGTERM, leftovers)
		w.unsettled = time.Now()
	}
}

// send takes a list that was made beforehand, so that it spares what the signal starts.
func (w *watcher) send(sig syscall.Signal, processes []proc) {
	for _, p := range processes {
		p.signal(sig)
		w.noteSignal(sig, p)
	}
}

// noteSignal follows up a signal that p has got.
func (w *watcher) noteSignal(sig syscall.Signal, p proc) {
	if sig == syscall.SIGTERM {
		w.hadTerm[p] = true
	}
	if asksToEnd(sig) { // a stopped process would not act on it
		p.signal(syscall.SIGCONT)
	}
}
