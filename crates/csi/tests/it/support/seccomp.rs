//! Makes this kernel behave as an old one, or stops the driver at a chosen step, without the driver's knowledge.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

const LOOP_SET_FD: u32 = 0x4c00;
const LOOP_CLR_FD: u32 = 0x4c01;
const LOOP_CONFIGURE: u32 = 0x4c0a;

/// Gives `action` to these system calls, and to these ioctls, on this thread and all that it starts.
fn install(calls: &[c_long], ioctls: &[u32], action: u32, flags: libc::c_ulong) -> c_long {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0);
    let act_on = |value| [step(BPF_JMP | BPF_JEQ, value, 1), step(BPF_RET, action, 0)];
    let mut program = vec![load(0)];
    program.extend(calls.iter().flat_map(|&call| act_on(call as u32)));
    program.extend([
        step(BPF_JMP | BPF_JEQ, libc::SYS_ioctl as u32, 1 + 2 * ioctls.len() as u8),
        load(24),
    ]);
    program.extend(ioctls.iter().flat_map(|&request| act_on(request)));
    program.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which outlives the call.
    let result = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    assert!(result >= 0, "seccomp: {}", std::io::Error::last_os_error());
    result
}

/// Takes away what came after Linux 4.18. statx goes too, as 4.18's cannot tell a mount's root.
pub fn forget_newer_calls() {
    use libc::*;
    let calls = [
        SYS_statx,
        SYS_open_tree,
        SYS_move_mount,
        SYS_mount_setattr,
        SYS_fsopen,
        SYS_fsconfig,
        SYS_openat2,
    ];
    install(&calls, &[], SECCOMP_RET_ERRNO | ENOSYS as u32, 0);
    install(&[], &[LOOP_CONFIGURE], SECCOMP_RET_ERRNO | EINVAL as u32, 0);
}

/// Lets the driver and its mkfs change something `steps` times, then kills both, as the end of a container does.
pub fn die_after(steps: usize) {
    use libc::*;
    let (send, receive) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let listener: c_int = receive.recv().unwrap();
        for step in 0.. {
            // SAFETY: both structures are plain numbers, and each ioctl is given the one that it is defined with.
            unsafe {
                let mut call: seccomp_notif = std::mem::zeroed();
                ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &raw mut call);
                if step == steps {
                    // The driver leads a process group of its own.
                    kill(-getpid(), SIGKILL);
                }
                let flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                ioctl(
                    listener,
                    SECCOMP_IOCTL_NOTIF_SEND,
                    &seccomp_notif_resp { id: call.id, val: 0, error: 0, flags },
                );
            }
        }
    });
    let mounting = [SYS_mount, SYS_umount2, SYS_move_mount, SYS_mount_setattr];
    let writing =
        [SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_pwrite64, SYS_fsync, SYS_flock, SYS_setxattr];
    let (calls, ioctls) =
        ([&mounting[..], &writing].concat(), [LOOP_SET_FD, LOOP_CLR_FD, LOOP_CONFIGURE]);
    send.send(
        install(&calls, &ioctls, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER) as c_int
    )
    .unwrap();
}
