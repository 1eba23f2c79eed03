package node

import "slices"

// line holds the unsent requests for one key. It is either ready or taken by
// one worker, which is what keeps the key's requests in order.
type line struct {
	key        string
	head, tail *Request
}

func (l *line) append(r *Request) {
	r.next = nil
	if l.head == nil {
		l.head = r
	} else {
		l.tail.next = r
	}
	l.tail = r
}

func (l *line) prepend(r *Request) {
	if l.head == nil {
		l.tail = r
	}
	r.next, l.head = l.head, r
}

// drain empties the line and visits its requests in order.
func (l *line) drain(visit func(*Request)) {
	r := l.head
	l.head, l.tail = nil, nil
	for r != nil {
		next := r.next
		r.next = nil
		visit(r)
		r = next
	}
}

// queue holds a node's lines. The zero value is empty.
type queue struct {
	lines map[string]*line // ready or taken
	ready []*line          // oldest first
	spare []*line          // for reuse
}

func (q *queue) push(r *Request) {
	l := q.lines[r.Op.Key]
	if l == nil {
		if q.lines == nil {
			q.lines = make(map[string]*line)
		}
		l = q.newLine(r.Op.Key)
		q.lines[l.key] = l
		q.ready = append(q.ready, l)
	}
	l.append(r)
}

func (q *queue) newLine(key string) *line {
	if len(q.spare) == 0 {
		return &line{key: key}
	}
	l := q.spare[len(q.spare)-1]
	q.spare, l.key = q.spare[:len(q.spare)-1], key
	return l
}

// take moves the oldest ready lines into b, and those of their requests that
// keep accepts. The lines stay taken until giveBack.
func (q *queue) take(b *batch, keep func(*Request) bool) {
	for _, l := range q.ready {
		if len(b.requests) >= batchSize {
			break
		}
		b.lines = append(b.lines, l)
		l.drain(func(r *Request) {
			if keep(r) {
				b.requests = append(b.requests, r)
			}
		})
	}
	q.ready = slices.Delete(q.ready, 0, len(b.lines))
}

// giveBack ends a take. The unsettled requests go before any that came since.
func (q *queue) giveBack(b *batch) {
	for _, r := range slices.Backward(b.unsettled) {
		q.lines[r.Op.Key].prepend(r)
	}
	for _, l := range b.lines {
		if l.head == nil {
			delete(q.lines, l.key)
			q.spare = append(q.spare, l)
		} else {
			q.ready = append(q.ready, l)
		}
	}
}

// filter removes the requests that keep rejects.
func (q *queue) filter(keep func(*Request) bool) {
	for _, l := range q.lines {
		l.drain(func(r *Request) {
			if keep(r) {
				l.append(r)
			}
		})
	}
	q.ready = slices.DeleteFunc(q.ready, func(l *line) bool {
		if l.head == nil {
			delete(q.lines, l.key)
		}
		return l.head == nil
	})
}
