/* Paths: resolved from a dentry, or as typed. Each is appended to the event's text, and left in
 * `w->ask` as the subject of the next verdict. */
#pragma once
#include "scope.h"

enum { WALKING, WALKED, LOST };

INLINE u64 file_of(struct work *w, u32 fd)
{
	u64 files = READ(task_struct, w->current, files);
	u64 table = READ(files_struct, files, fdt);
	u64 file = 0;

	if (fd < READ(fdtable, table, max_fds)) {
		w->pointer = READ(fdtable, table, fd);
		bpf_probe_read_kernel(&file, sizeof(file), *(volatile u64 *)&w->pointer + fd * 8ull);
	}
	return file;
}

/* One name, or one mount, towards the root. The path is written from its end. */
static long step_up(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	u64 dentry = w->walk.dentry, mount = w->walk.mount;

	if (dentry == w->walk.root_dentry && mount == w->walk.root_mount) {
		w->walk.done = WALKED;
		return LOOP_DONE;
	}
	if (dentry == w->walk.mount_root) {
		u64 parent = READ(mount, mount, mnt_parent);

		if (parent == mount) {
			/* Another namespace's root, as for stdio. A detached mount has no path. */
			w->walk.done = READ(mount, mount, mnt_ns) ? WALKED : LOST;
			return LOOP_DONE;
		}
		w->walk.dentry = READ(mount, mount, mnt_mountpoint);
		w->walk.mount_root = READ(mount, parent, mnt.mnt_root);
		w->walk.mount = parent;
		return LOOP_ON;
	}

	u64 parent = READ(dentry, dentry, d_parent);
	u32 size = READ(dentry, dentry, d_name.len), at = w->walk.at;

	if (parent == dentry || size > 255 || size + 1 > at)
		return LOOP_DONE;
	at -= size + 1;

	char *to = &w->backwards[MASKED(at, PATH_BYTES - 1)];

	to[0] = '/';
	if (bpf_probe_read_kernel(to + 1, MASKED(size, 255), READ(dentry, dentry, d_name.name)))
		return LOOP_DONE;
	w->walk.at = at;
	w->walk.dentry = parent;
	return LOOP_ON;
}

INLINE void append(struct work *w, u64 from, u32 size)
{
	bpf_probe_read_kernel(text_at(w, w->used), MASKED(size, PATH_BYTES - 1), from);
	w->used += size;
}

/* Appends the path of `w->walk.dentry` on the vfsmount `w->walk.mount`. */
GLOBAL int resolve(struct work *w)
{
	if (!w)
		return 0;

	u64 vfsmount = w->walk.mount, fs = READ(task_struct, w->current, fs);

	w->ask.subject = A_PATH;
	w->ask.at = w->used;
	w->ask.dentry = w->walk.dentry;
	w->typed = 0;
	if (READ(vfsmount, vfsmount, mnt_flags) & MNT_INTERNAL) {
		u64 dentry = w->walk.dentry;

		append(w, READ(dentry, dentry, d_name.name), READ(dentry, dentry, d_name.len) & 255);
		w->event.flags |= E_PSEUDO;
		w->ask.subject = NOTHING_KNOWN;
		return 0;
	}
	w->walk.mount_root = READ(vfsmount, vfsmount, mnt_root);
	w->walk.mount = vfsmount - OFFSET(mount, mnt);
	w->walk.root_dentry = READ(fs_struct, fs, root.dentry);
	w->walk.root_mount = READ(fs_struct, fs, root.mnt);
	w->walk.root_mount = *(volatile u64 *)&w->walk.root_mount - OFFSET(mount, mnt);
	w->walk.at = PATH_BYTES - 1;
	w->walk.done = WALKING;
	repeat(w, PATH_BYTES, step_up);
	if (w->walk.at == PATH_BYTES - 1)
		w->backwards[--w->walk.at & (PATH_BYTES - 1)] = '/';
	w->ask.size = w->ask.dentry_size = PATH_BYTES - 1 - w->walk.at;
	append(w, (u64)&w->backwards[MASKED(w->walk.at, PATH_BYTES - 1)], w->ask.size);
	if (w->walk.done != WALKED) {
		w->event.flags |= E_CUT;
		w->ask.subject = NOTHING_KNOWN;
	}
	return 0;
}

INLINE void note_inode(struct work *w, u64 inode)
{
	u64 block = READ(inode, inode, i_sb);

	w->inode = inode;
	w->event.inode = READ(inode, inode, i_ino);
	w->event.device = READ(super_block, block, s_dev);
	w->ask.generation = READ(inode, inode, i_generation);
}

INLINE struct file_key inode_key(struct work *w, u64 inode)
{
	u64 block = READ(inode, inode, i_sb);

	return (struct file_key){ w->actor.run, 0, READ(super_block, block, s_dev), 0, READ(inode, inode, i_ino) };
}

INLINE bool is_folder(u64 inode)
{
	return (READ(inode, inode, i_mode) & S_IFMT) == S_IFDIR;
}

/* Appends the path of `w->file`. */
GLOBAL int resolve_file(struct work *w)
{
	if (!w)
		return 0;

	u64 file = w->file;

	note_inode(w, READ(file, file, f_inode));
	w->walk.dentry = READ(file, file, f_path.dentry);
	w->walk.mount = READ(file, file, f_path.mnt);
	return resolve(w);
}

/* One byte of the text from `loop.at` to `loop.end`, into the normal form. `loop.base` is where
 * the current name starts there, and `loop.state` how much has been written. */
static long step_normal(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	u32 size = w->loop.state, name = w->loop.base;
	char *normal = &w->text[NORMAL_AT];

	if (w->loop.bits) { /* going back over the name before a `..` */
		if (!size || normal[MASKED(--size, PATH_BYTES - 1)] == '/')
			w->loop.bits = 0;
		w->loop.state = w->loop.base = size;
		return LOOP_ON;
	}
	if (w->loop.at > w->loop.end)
		return LOOP_DONE;

	char byte = w->loop.at == w->loop.end ? '/' : *text_at(w, w->loop.at);

	w->loop.at++;
	if (byte != '/') {
		if (size >= PATH_BYTES - 2) {
			w->ask.subject = NOTHING_KNOWN;
			w->event.flags |= E_CUT;
			return LOOP_DONE;
		}
		if (size == name)
			normal[MASKED(size++, PATH_BYTES - 1)] = '/';
		normal[MASKED(size, PATH_BYTES - 1)] = byte;
		w->loop.state = size + 1;
		return LOOP_ON;
	}

	char *last = &normal[MASKED(name, PATH_BYTES - 1)];

	if (size - name == 2 && last[1] == '.') {
		w->loop.state = name;
	} else if (size - name == 3 && last[1] == '.' && last[2] == '.') {
		w->loop.state = name;
		w->loop.bits = 1;
	} else {
		w->loop.base = size;
	}
	return LOOP_ON;
}

static long step_find_slash(u32 index, struct frame *frame)
{
	struct work *w = frame->w;

	if (*text_at(w, w->loop.at + index) != '/')
		return LOOP_ON;
	w->typed = 1;
	return LOOP_DONE;
}

/* C libraries name open files as /proc/self/fd/N. Gives the length of such a prefix, and leaves
 * the descriptor in `w->loop.state`. */
GLOBAL int descriptor_prefix(struct work *w)
{
	if (!w)
		return 0;

	char *typed = text_at(w, NORMAL_AT);
	u64 *words = (u64 *)typed;
	u32 at, fd = 0;

	if (words[0] == 0x2f64662f7665642f) /* "/dev/fd/" */
		at = 8;
	else if (words[0] == 0x65732f636f72702f && words[1] << 16 == 0x2f64662f666cull << 16)
		at = 14; /* "/proc/self/fd/" */
	else
		return 0;
	for (int digits = 0; digits < 8; digits++, at++) {
		char byte = typed[at];

		if (byte < '0' || byte > '9') {
			w->loop.state = fd;
			return digits && (!byte || byte == '/') ? at : 0;
		}
		fd = fd * 10 + byte - '0';
	}
	return 0;
}

/* Appends the typed path at NORMAL_AT, `size` bytes long, behind the folder that it starts from. */
GLOBAL int join_typed(struct work *w, s32 folder, u32 size)
{
	if (!w)
		return 0;

	u32 start = w->used, skip = descriptor_prefix(w);

	if (skip && file_of(w, w->loop.state))
		folder = w->loop.state;
	else
		skip = 0;
	w->ask.subject = A_PATH;
	w->typed = 0;
	if (skip || !size || w->text[NORMAL_AT] != '/') {
		u64 fs = READ(task_struct, w->current, fs);

		w->file = folder == AT_FDCWD ? 0 : file_of(w, folder);
		if (w->file) {
			resolve_file(w);
		} else if (folder == AT_FDCWD) {
			w->walk.dentry = READ(fs_struct, fs, pwd.dentry);
			w->walk.mount = READ(fs_struct, fs, pwd.mnt);
			resolve(w);
		} else {
			w->ask.subject = NOTHING_KNOWN;
		}
		if (size == skip)
			return 0;
		if (!skip)
			*text_at(w, w->used++) = '/';
	}
	w->event.inode = w->ask.dentry = 0;
	w->loop.at = w->used;
	append(w, (u64)text_at(w, NORMAL_AT + skip), size - skip);
	repeat(w, MASKED(size - skip, PATH_BYTES - 1), step_find_slash);
	/* One name in a resolved folder is exact, unless that name is followed. */
	if (w->typed || (w->event.flags & E_FOLLOWS))
		w->event.flags |= E_TYPED;

	w->loop.at = start;
	w->loop.end = w->used;
	w->loop.base = w->loop.state = w->loop.bits = 0;
	repeat(w, 8 * PATH_BYTES, step_normal);
	w->text[NORMAL_AT] = '/';
	w->ask.at = NORMAL_AT;
	w->ask.size = w->loop.state ?: 1;
	return 0;
}

/* The string's size with its NUL, or an error. Some 6.1 kernels give 0 for an empty string. */
INLINE long read_user_string(char *to, u32 room, u64 from)
{
	long size = bpf_probe_read_user_str(to, room, from);

	if (!size)
		*to = 0;
	return size ?: 1;
}

/* A null pointer means the descriptor itself, as for futimens. */
INLINE void typed_path(struct work *w, s32 folder, u64 user)
{
	long size = user ? read_user_string(&w->text[NORMAL_AT], PATH_BYTES, user) : 1;

	if (size <= 1)
		w->text[NORMAL_AT] = 0;
	if (size <= 0) {
		w->event.flags |= E_CUT | E_TYPED;
		w->ask.subject = NOTHING_KNOWN;
		return;
	}
	join_typed(w, folder, size - 1);
}
