package box

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/files"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sandbox"
)

// loanLifetime bounds how long a series of reads shares one executor. To the box, the series looks like one slow read.
const loanLifetime = 50 * time.Millisecond

// loan is an executor that a box's keeper has lent to this process.
type loan struct {
	key      loanKey
	keeper   *protocol.Conn
	executor *nsexec.Executor
	files    *files.FS
	// isTemporary is set if the box was started only for work on its files.
	isTemporary bool
	// renewIn is the executor's working directory, or "" if the keeper does not renew the loan.
	renewIn string
	expires time.Time
}

type loanKey struct {
	boxDir string
	access FileAccess
}

// borrow returns a loan that must be closed, and the executor's names for the paths.
func (b *Box) borrow(access FileAccess, paths []string) (_ *loan, located []string, err error) {
	request := protocol.Fields{}.With(protocol.FieldUser, access.User).WithFlag(protocol.FieldAllOwners, access.AllOwners).With(protocol.FieldPath, paths...)
	conn, reply, err := b.borrowExecutor(request)
	if err != nil {
		return nil, nil, err
	}
	l := &loan{
		key: loanKey{b.dir.Path, access}, keeper: conn, isTemporary: reply.Has(protocol.FieldTemporary), renewIn: reply.Get(protocol.FieldRenewIn),
	}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	if len(reply.FDs) != 1 {
		return nil, nil, protocol.ErrMalformed
	}
	if l.executor, err = nsexec.Attach(reply.FDs[0]); err != nil {
		return nil, nil, err
	}
	// The keeper of an earlier release answers for one path, and takes ~ for a name.
	if located = reply.All(protocol.FieldPath); len(located) < len(paths) {
		return nil, nil, protocol.OldKeeperError(b.Name, "move")
	} else if slices.ContainsFunc(located, sandbox.StartsAtHome) {
		return nil, nil, protocol.OldKeeperError(b.Name, "~")
	}
	l.files = files.New(l.executor, reply.Number(protocol.FieldRoom))
	l.files.MeasureRoom, l.files.PrepareRename = b.measureRoom, l.prepareRename
	return l, located, nil
}

// renew readies the executor for other paths. After an error the caller borrows a new one, and so learns the cause.
func (l *loan) renew(paths []string) (located []string, err error) {
	if err := l.keeper.Send(protocol.VerbRenew, protocol.Fields{}.With(protocol.FieldPath, paths...)); err != nil {
		return nil, err
	}
	reply, err := l.keeper.AwaitReply(nil)
	if err != nil {
		return nil, err
	}
	return reply.All(protocol.FieldPath), l.files.Chdir(l.renewIn) // a command may have replaced the directory
}

func (l *loan) prepareRename(dirs [2]*os.File, names [2]string) error {
	err := l.keeper.Send(protocol.VerbPrepareRename, protocol.Fields{}.With(protocol.FieldPath, names[:]...), int(dirs[0].Fd()), int(dirs[1].Fd()))
	if err == nil {
		_, err = l.keeper.AwaitReply(nil)
	}
	if errors.Is(err, protocol.ErrHungUp) { // the box has stopped
		return nsexec.ErrGone
	}
	return err
}

func (l *loan) close() {
	if l.executor != nil {
		l.executor.Close()
	}
	if l.isTemporary { // the last user returns only once the box has stopped
		l.keeper.Shutdown(unix.SHUT_WR)
		awaitHangUp(l.keeper)
	}
	l.keeper.Close()
}

// loanCache keeps a loan from one read to the next, since starting an executor is most of the cost of a small read.
type loanCache struct {
	mutex   sync.Mutex
	enabled bool
	kept    *loan
}

var loans loanCache

// ExpectReads tells a process that runs many verbs whether the next one only reads files. If so, it may share the last
// one's executor. If not, that executor is ended, so that no command finds it in the box.
func ExpectReads(onlyReads bool) {
	loans.mutex.Lock()
	defer loans.mutex.Unlock()
	if loans.enabled = onlyReads; !onlyReads {
		loans.drop()
	}
}

// take returns the kept loan, renewed for these paths, or nil.
func (c *loanCache) take(key loanKey, paths []string) (l *loan, located []string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.kept != nil && c.kept.key == key {
		if located, err := c.kept.renew(paths); err == nil {
			l, c.kept = c.kept, nil
			return l, located
		}
	}
	c.drop()
	return nil, nil
}

// keep reports whether it has taken the loan over.
func (c *loanCache) keep(l *loan) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.enabled || l.renewIn == "" || l.isTemporary {
		return false
	}
	if l.expires.IsZero() {
		l.expires = time.Now().Add(loanLifetime)
		time.AfterFunc(loanLifetime, func() { c.expire(l) })
	} else if !time.Now().Before(l.expires) {
		return false
	}
	c.kept = l
	return true
}

func (c *loanCache) expire(l *loan) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.kept == l {
		c.drop()
	}
}

func (c *loanCache) drop() {
	if c.kept != nil {
		c.kept.close()
		c.kept = nil
	}
}
