package android.os;

public final class ServiceManager {
    public static native IBinder checkService(String name);
    public static native void registerForNotifications(String name, IServiceCallback callback)
            throws RemoteException;
}
