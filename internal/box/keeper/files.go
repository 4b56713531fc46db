package keeper

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/dirmove"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// reviveMillis is how often a lent executor is continued, in case a command has stopped it.
const reviveMillis = 250

// lendExecutor gives the caller an executor in the sandbox. The box is in use until the caller hangs up.
func (k *keeper) lendExecutor(caller *protocol.Conn, request protocol.Message) error {
	temporary := k.life.markTemporary(request.Has(protocol.FieldTemporary))
	done, err := k.life.admit()
	if err != nil {
		return err
	}
	loan, err := k.sandbox.LendExecutor(request.Get(protocol.FieldUser), request.Has(protocol.FieldAllOwners), request.All(protocol.FieldPath))
	done()
	if err != nil {
		return err
	}
	defer loan.Begin()()
	reply := protocol.Fields{}.WithNumber(protocol.FieldRoom, loan.Room).With(protocol.FieldPath, loan.Paths...).WithFlag(protocol.FieldTemporary, temporary)
	err = caller.Send(protocol.VerbOK, reply.With(protocol.FieldRenewIn, loan.RenewIn), loan.Socket)
	unix.Close(loan.Socket)
	for err == nil {
		if caller.IsReadable(reviveMillis) {
			err = k.answerBorrower(caller, loan)
			continue
		}
		_ = k.life.unlessStopped(func(frozen bool) error {
			if !frozen {
				loan.Revive()
			}
			return nil
		})
	}
	return nil
}

// answerBorrower answers the next message of a caller that has a loan. An error ends the loan.
func (k *keeper) answerBorrower(caller *protocol.Conn, loan sandbox.Loan) error {
	request, err := caller.Receive()
	if err != nil {
		return err
	}
	defer stdio.CloseAll(request.FDs...)
	var reply protocol.Fields
	done, err := k.life.admit()
	if err == nil {
		switch paths := request.All(protocol.FieldPath); {
		case request.Verb == protocol.VerbRenew && loan.RenewIn != "":
			reply = reply.With(protocol.FieldPath, loan.Renew(paths)...)
		case request.Verb == protocol.VerbPrepareRename && len(paths) == 2 && len(request.FDs) == 2:
			k.renames.prepare(loan, caller, dirmove.Rename{Dirs: [2]int(request.FDs), Names: [2]string(paths)})
		default:
			err = protocol.ErrMalformed
		}
		done()
	}
	caller.Reply(reply, err)
	return err
}

// renames are those that the keeper is preparing for `lockrun box move`. They write to the box's files, so a stop must end them first.
type renames struct {
	working sync.RWMutex
	ended   atomic.Bool
}

// prepare gives up once the caller hangs up.
func (r *renames) prepare(loan sandbox.Loan, caller *protocol.Conn, rename dirmove.Rename) {
	r.working.RLock()
	defer r.working.RUnlock()
	if rename.IsWanted = func() bool { return !r.ended.Load() && !caller.IsReadable(0) }; rename.IsWanted() {
		loan.PrepareRename(rename)
	}
}

// end returns once no directory is half rebuilt.
func (r *renames) end() {
	r.ended.Store(true)
	r.working.Lock()
	defer r.working.Unlock()
}

// measureRoom answers a caller whose data does not fit in the estimate that came with its executor.
func (k *keeper) measureRoom() (protocol.Fields, error) {
	done, err := k.life.admit()
	if err != nil {
		return nil, err
	}
	done() // a slow walk must not delay a pause or a stop
	room, countsUnnamed := k.sandbox.MeasureRoom()
	return protocol.Fields{}.WithNumber(protocol.FieldRoom, room).WithFlag(protocol.FieldCountsUnnamed, countsUnnamed), nil
}
