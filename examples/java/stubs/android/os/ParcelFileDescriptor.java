package android.os;

import java.io.Closeable;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;

public class ParcelFileDescriptor implements Parcelable, Closeable {
    public static final int MODE_READ_ONLY = 0x10000000;
    public static final Creator<ParcelFileDescriptor> CREATOR = null;

    public static native ParcelFileDescriptor open(File file, int mode)
            throws FileNotFoundException;
    public native void close() throws IOException;
    public native int describeContents();
    public native void writeToParcel(Parcel parcel, int flags);
}
