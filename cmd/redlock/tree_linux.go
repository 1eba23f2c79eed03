package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// tree is the descendants of a process that adopts orphans.
type tree struct {
	root   proc
	except map[proc]bool // these are left out, and so are their descendants
}

const setChildSubreaper = 36 // PR_SET_CHILD_SUBREAPER

// newTree returns the descendants that this process has from now on. It makes the
// process adopt orphans, so that none of them gets out of sight.
func newTree() (tree, error) {
	// The /proc of another PID namespace would name the wrong processes.
	self := os.Getpid()
	if link, _ := os.Readlink("/proc/self"); link != strconv.Itoa(self) {
		return tree{}, errors.New("/proc is not mounted for this PID namespace")
	}
	if _, err := os.Stat(fmt.Sprintf("/proc/%d/task/%[1]d/children", self)); err != nil {
		return tree{}, fmt.Errorf("the kernel lacks CONFIG_PROC_CHILDREN: %w", err)
	}
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0); errno != 0 {
		return tree{}, os.NewSyscallError("prctl", errno)
	}
	t := tree{statOf(self).proc, map[proc]bool{}}
	for _, pid := range childrenOf(self) { // such as the tee in "exec redlock ... > >(tee log)"
		t.except[statOf(pid).proc] = true
	}
	return t, nil
}

// maxWalks ends the search beside a job that never stops forking.
const maxWalks = 4

// all yields each of the tree's processes once. A process that dies during a walk leaves its
// children to an ancestor that has been read already, and the walk misses them. So it walks
// again until that finds no new process.
func (t tree) all(yield func(proc) bool) {
	if !t.root.exists() {
		return // the root has ended, and its pid may be another's
	}
	found := map[int]bool{}
	for walks := range maxWalks {
		known := len(found)
		if !t.walk(t.root.pid, found, yield) || walks > 0 && len(found) == known {
			return
		}
	}
}

func (t tree) walk(parent int, found map[int]bool, yield func(proc) bool) bool {
	// The newest come first, to catch a process that keeps forking and exiting.
	for _, pid := range slices.Backward(childrenOf(parent)) {
		s := statOf(pid)
		adopted := s.parent == t.root.pid
		if reused := s.parent != 0 && s.parent != parent && !adopted; reused || t.except[s.proc] {
			continue
		}
		// A zombie counts until the root has reaped it, since it may have left a child
		// that this walk misses. Another parent might never reap it.
		counts := !found[pid] && (adopted || !s.zombie)
		found[pid] = true
		if counts && !yield(s.proc) || !t.walk(pid, found, yield) {
			return false
		}
	}
	return true
}

// hasOnly reports whether all of the tree's processes pass the test. It is for a root that
// has children, so if it sees none, it cannot read /proc just now.
func (t tree) hasOnly(test func(proc) bool) bool {
	for p := range t.all {
		if !test(p) {
			return false
		}
	}
	return len(childrenOf(t.root.pid)) > 0
}

// kill kills the tree's processes again and again, since they can fork meanwhile. It
// never returns.
func (t tree) kill() {
	for began := time.Now(); ; time.Sleep(min(time.Since(began)/100, time.Second)) {
		for p := range t.all {
			p.signal(syscall.SIGKILL)
		}
	}
}

// wait returns when this process's tree is empty. Nothing else may reap meanwhile.
func (t tree) wait() {
	for reap(func(int, syscall.WaitStatus) {}) && !t.hasOnly(func(proc) bool { return false }) {
		time.Sleep(10 * time.Millisecond)
	}
}

// reap reaps the children that have ended, and reports whether any child is left.
func reap(ended func(pid int, status syscall.WaitStatus)) bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return !errors.Is(err, syscall.ECHILD)
		}
		ended(pid, status)
	}
}

// reapUntil reaps children until the one with this pid ends or stops.
func reapUntil(pid int) syscall.WaitStatus {
	for {
		var status syscall.WaitStatus
		if got, _ := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil); got == pid {
			return status
		}
	}
}

// proc identifies a process even after its pid has been used again.
type proc struct {
	pid     int
	started string
}

func (p proc) exists() bool { return statOf(p.pid).proc == p }

func (p proc) signal(sig syscall.Signal) {
	// The handle is a pidfd, so it still means the same process after the comparison.
	handle, _ := os.FindProcess(p.pid) // it never fails on Unix
	if p.exists() {
		_ = handle.Signal(sig)
	}
	_ = handle.Release()
}

// stat is a part of /proc/PID/stat. Of a process that is gone, or that the mount
// option hidepid hides, it has only the pid.
type stat struct {
	proc
	parent     int
	zombie     bool
	foreground bool // its group has the terminal
}

func statOf(pid int) stat {
	s := stat{proc: proc{pid: pid}}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The fields follow the program's name, which is in parentheses and can hold anything.
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	const state, parent, group, terminalGroup, threads, started = 0, 1, 2, 5, 17, 19
	if len(fields) > started {
		s.parent, _ = strconv.Atoi(fields[parent])
		s.started = fields[started]
		s.zombie = fields[state] == "Z" && fields[threads] == "1" // the state is the main thread's alone
		s.foreground = fields[group] == fields[terminalGroup]
	}
	return s
}

func childrenOf(pid int) (children []int) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", pid, thread.Name()))
		for word := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(word)
			children = append(children, child)
		}
	}
	return children
}

// sessionOf returns -1 for a process that is gone.
func sessionOf(pid int) int {
	session, _, _ := syscall.RawSyscall(syscall.SYS_GETSID, uintptr(pid), 0, 0)
	return int(session)
}
