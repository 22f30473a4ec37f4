package com.android.internal.os;

/**
 * The one method of the platform's "dropbox" service that the daemon calls. Its number is its
 * position in the platform's interface. Vendors insert methods after it, so add no other.
 */
interface IDropBoxManagerService {
    /** Stores a regular file, from its current offset, and returns when it has been copied. */
    void addFile(String tag, in ParcelFileDescriptor file, int flags) = 1;
}
